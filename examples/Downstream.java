// A downstream system for one queue, with Kafka's client and Jackson and nothing of Berth.
// Start it several times, and the processes divide the work.
//
//     java -cp 'JARS/*' Downstream.java HOST:PORT POOL QUEUE [GROUP]
//
// Its work is to wait for the payload's `seconds`. Put your own in `Job`.
// For TLS or a login, put Kafka's client properties in the file that BERTH_KAFKA_CONFIG names.

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public final class Downstream implements ConsumerRebalanceListener {
    private static final ObjectMapper JSON = new ObjectMapper();

    /** One attempt that runs in this process. */
    private static final class Job {
        final TopicPartition partition;
        final JsonNode admission;
        private final long endsAt;
        long renewAt;

        Job(TopicPartition partition, JsonNode admission) {
            this.partition = partition;
            this.admission = admission;
            endsAt = now() + (long) (1000 * admission.path("payload").path("seconds").asDouble());
            renewAt = now();
            say("started", admission);
        }

        boolean hasEnded() {
            return now() >= endsAt;
        }

        void stop() {
            say("stopped", admission);
        }
    }

    /** Below `history` a partition may be out of date. Below `taken` the group has acted on it. */
    private record Marks(long history, long taken) {}

    private final String pool;
    private final String queue;
    private final KafkaConsumer<String, String> consumer;
    private final KafkaProducer<String, String> producer;
    private final Map<TopicPartition, Marks> marks = new HashMap<>();
    // By id: the last record that we have not acted on yet, and what runs.
    private final Map<String, ConsumerRecord<String, String>> news = new LinkedHashMap<>();
    private final Map<String, Job> jobs = new HashMap<>();

    private Downstream(String servers, String pool, String queue, String group) throws IOException {
        this.pool = pool;
        this.queue = queue;
        Properties settings = new Properties();
        String file = System.getenv().getOrDefault("BERTH_KAFKA_CONFIG", "");
        if (!file.isEmpty()) {
            try (var reader = Files.newBufferedReader(Path.of(file))) {
                settings.load(reader);
            }
        }
        settings.put("bootstrap.servers", servers);
        producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        settings.putAll(Map.of(
                "group.id", group,
                // Without this you would act on decisions that were never committed.
                "isolation.level", "read_committed",
                "enable.auto.commit", false,
                "auto.offset.reset", "earliest",
                "allow.auto.create.topics", false,
                // So that a process that joins disturbs only the partitions that it gets.
                "partition.assignment.strategy", CooperativeStickyAssignor.class.getName(),
                "session.timeout.ms", 10_000,
                "heartbeat.interval.ms", 500));
        consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    public static void main(String[] args) throws IOException {
        if (args.length < 3) {
            System.err.println("Usage: Downstream HOST:PORT POOL QUEUE [GROUP]");
            System.exit(2);
        }
        String group = args.length > 3 ? args[3] : args[1] + ".downstream";
        new Downstream(args[0], args[1], args[2], group).run();
    }

    private void run() throws IOException {
        consumer.subscribe(List.of(pool + ".admissions"), this);
        while (true) {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                // The header spares us parsing other queues' work. Berth 0.1 wrote none.
                Header header = record.headers().lastHeader("queue");
                if (header == null || queue.equals(new String(header.value(), UTF_8))) {
                    news.put(record.key(), record);
                }
            }
            for (var record : takeNews()) {
                act(record);
            }
            tendJobs();
        }
    }

    /** The commit comes before any start, so that no later owner starts the same attempt again. */
    private List<ConsumerRecord<String, String>> takeNews() {
        Map<TopicPartition, OffsetAndMetadata> current = new HashMap<>();
        marks.forEach((partition, mark) -> {
            if (consumer.position(partition) >= mark.history()) {
                current.put(partition, new OffsetAndMetadata(consumer.position(partition)));
            }
        });
        var ready = news.values().stream().filter(r -> current.containsKey(partitionOf(r))).toList();
        try {
            if (!ready.isEmpty()) {
                consumer.commitSync(current);
            }
        } catch (RebalanceInProgressException | CommitFailedException error) {
            return List.of(); // The next poll tells which partitions are still ours.
        }
        ready.forEach(record -> news.remove(record.key()));
        return ready;
    }

    private void act(ConsumerRecord<String, String> record) throws IOException {
        Job job = jobs.get(record.key());
        if (record.value() == null) { // It holds no resources any more.
            stop(record.key());
            return;
        }
        JsonNode decision = JSON.readTree(record.value());
        String type = decision.path("type").asText();
        if (!queue.equals(decision.path("queue").asText())) {
            return;
        }
        if (type.equals("workload.evicted")) {
            stop(record.key());
            report("stopped", decision);
        } else if (type.equals("workload.admitted") && !decision.path("adopted").asBoolean()) {
            if (job != null && job.admission.get("seq").equals(decision.get("seq"))) {
                return;
            }
            stop(record.key());
            if (record.offset() < marks.get(partitionOf(record)).taken()) {
                // It went with the process that took it. Berth admits it again, as a new attempt.
                report("stopped", decision);
            } else {
                jobs.put(record.key(), new Job(partitionOf(record), decision));
            }
        }
    }

    private void tendJobs() {
        for (Job job : List.copyOf(jobs.values())) {
            if (now() >= job.renewAt) {
                report("started", job.admission); // Each repeat renews the lease.
                double lease = job.admission.path("leaseSeconds").asDouble();
                job.renewAt = lease > 0 ? now() + (long) (1000 * lease / 3) : Long.MAX_VALUE;
            }
            if (job.hasEnded()) {
                jobs.remove(job.admission.get("id").asText());
                report("completed", job.admission);
            }
        }
    }

    private void stop(String id) {
        Job job = jobs.remove(id);
        if (job != null) {
            job.stop();
        }
    }

    private void report(String kind, JsonNode decision) {
        boolean isAdmission = decision.get("type").asText().equals("workload.admitted");
        ObjectNode event = JSON.createObjectNode().put("type", "workload." + kind);
        event.set("id", decision.get("id"));
        event.set("attempt", decision.get("attempt"));
        // With this, a late report cannot end a later workload that has the same id.
        event.set("admissionSeq", decision.get(isAdmission ? "seq" : "admissionSeq"));
        String id = decision.get("id").asText();
        producer.send(new ProducerRecord<>(pool + ".reports", id, event.toString()), (sent, error) -> {
            if (error != null) { // The partition's next owner gives back what we held.
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        });
    }

    /** The topic says what should be running, so a new owner reads its part from the beginning. */
    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        if (!partitions.isEmpty()) { // To Kafka, none would mean all.
            var ends = consumer.endOffsets(partitions);
            var committed = consumer.committed(Set.copyOf(partitions));
            for (TopicPartition partition : partitions) {
                OffsetAndMetadata taken = committed.get(partition);
                marks.put(partition, new Marks(ends.get(partition), taken == null ? 0 : taken.offset()));
            }
            consumer.seekToBeginning(partitions);
        }
        System.out.println("has " + marks.size() + " partitions");
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        marks.keySet().removeAll(partitions);
        news.values().removeIf(record -> partitions.contains(partitionOf(record)));
        for (Job job : List.copyOf(jobs.values())) {
            if (partitions.contains(job.partition)) {
                stop(job.admission.get("id").asText());
            }
        }
        producer.flush(); // Or the next owner's `stopped` could overtake our `completed`.
    }

    private static TopicPartition partitionOf(ConsumerRecord<?, ?> record) {
        return new TopicPartition(record.topic(), record.partition());
    }

    private static long now() {
        return System.nanoTime() / 1_000_000;
    }

    private static void say(String what, JsonNode admission) {
        // The id as JSON, since it is anybody's text.
        System.out.println(what + " " + admission.get("id") + ", attempt " + admission.get("attempt"));
    }
}
