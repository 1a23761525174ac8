"""What a client's or a broker's error means to a user, and whether waiting could mend it."""

import ssl

from aiokafka import errors

from berth.log.base import Fenced, LogError, LogUnavailable
from berth.log.kafka.tokens import NoToken

Failure = LogError | LogUnavailable

_DENIALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_UNACCEPTABLE = (
    errors.InvalidTopicError,
    errors.InvalidReplicationFactorError,
    errors.InvalidConfigurationError,
    errors.PolicyViolationError,
    errors.InvalidTimestampError,
    errors.InvalidTransactionTimeout,
    errors.InconsistentGroupProtocolError,
    errors.UnsupportedVersionError,
    errors.IncompatibleBrokerVersion,
)
_CHECK_CONFIG = "Check the file given with --kafka-config."
_NO_COORDINATOR = (
    "it has no coordinator. With fewer than three brokers, lower their "
    "offsets.topic.replication.factor, transaction.state.log.replication.factor and "
    "transaction.state.log.min.isr."
)


def _causes(error: BaseException | None) -> list[BaseException]:
    return [] if error is None else [error, *_causes(error.__cause__)]


def of_connection(address: str, error: Exception) -> Failure:
    for cause in _causes(error):
        match cause:
            case NoToken(may_pass=True):
                return LogUnavailable(f"No OAuth token for Kafka: {cause}.")
            case NoToken():
                return LogError(f"No OAuth token for Kafka: {cause}. {_CHECK_CONFIG}")
            case errors.SaslAuthenticationFailed(args=("token",)):
                problem = "refused the OAuth token"
            case errors.SaslAuthenticationFailed():
                problem = "refused the user name or the password"
            case errors.UnsupportedSaslMechanismError():
                problem = "does not offer this sasl.mechanism"
            case errors.IllegalSaslStateError():
                problem = "does not use SASL on this port"
            case ssl.SSLCertVerificationError():
                problem = f"has a certificate that is not trusted: {cause.verify_message}"
            case ssl.SSLError() if "ALERT" in str(getattr(cause, "reason", "")):
                problem = f"refused the TLS handshake or our certificate ({cause.reason})"
            case _:
                continue
        return LogError(f"Kafka at {address} {problem.rstrip('.')}. {_CHECK_CONFIG}")
    match error:
        case TimeoutError():
            why = "no answer in time."
        case ConnectionRefusedError():
            why = "connection refused. Is it running?"
        case errors.KafkaConnectionError() | ConnectionResetError() | ssl.SSLError():
            why = "it closed the connection. If that goes on, check TLS and SASL in --kafka-config."
        case _:
            why = f"{getattr(error, 'strerror', None) or error}."
    return LogUnavailable(f"Cannot reach Kafka at {address}: {why}")


def of_request(servers: str, doing: str, error: BaseException) -> Failure:
    """`doing` completes "could not ...", as in "write berth.decisions"."""
    for cause in _causes(error):
        if isinstance(cause, _DENIALS):
            return LogError(
                f"Kafka at {servers} does not allow this user to {doing}. "
                "`berth init --print` lists the rights that each role needs."
            )
        if isinstance(cause, _TOO_LARGE):
            return LogError(
                f"Kafka at {servers} found a record too large to {doing}. "
                "`berth init` shows which topic's settings to raise."
            )
        if isinstance(cause, _UNACCEPTABLE):
            return LogError(f"Kafka at {servers} refused to {doing}: {cause}")
        if isinstance(cause, errors.ProducerFenced | errors.InvalidProducerEpoch):
            return Fenced("Another process has taken over, or a transaction ran out of time.")
    if isinstance(error, errors.CoordinatorNotAvailableError):
        return LogUnavailable(f"Kafka at {servers} could not {doing}: {_NO_COORDINATOR}")
    why = "no answer in time" if isinstance(error, TimeoutError) else type(error).__name__
    return LogUnavailable(f"Kafka at {servers} could not {doing}: {why}.")


def of_deletion(names: list[str], *, is_leader: bool) -> LogUnavailable:
    """A leader has lost what it wrote there, so it must not go on as if it had not."""
    message = f"Kafka no longer has what was written to {', '.join(names)}: was it deleted?"
    return Fenced(message) if is_leader else LogUnavailable(message)
