import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Caps messages at 8 MiB and refuses settings, more or fewer by the name of the pool. */
public class ManagedPolicy implements CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        if (topic.topic().startsWith("__")) {
            return;
        }
        topic.configs().forEach((name, value) -> {
            if (name.startsWith("segment.")
                    || name.equals("max.message.bytes") && Long.parseLong(value) > 8 << 20
                    || topic.topic().startsWith("strict.") && !name.equals("cleanup.policy")
                    || topic.topic().startsWith("uncompacted.") && value.equals("compact")) {
                throw new PolicyViolationException("not on this plan");
            }
        });
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
