"""Client properties files, as people write them."""

import random
import ssl

import pytest

from berth.log.base import LogError
from berth.log.kafka.properties import ClientProperties

JAVA = """\
# From the console of a hosted cluster
bootstrap.servers=ignored:9092
security.protocol = sasl_plaintext
sasl.mechanism: SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\
    username='zoë' \\
    password="p=\\\\"; \\\\\\\\#d";
"""
OAUTH = "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"
PLAIN = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
LIBRDKAFKA = """\
security.protocol=SASL_PLAINTEXT
sasl.mechanisms=SCRAM-SHA-512
sasl.username=zoë
sasl.password=p="; \\#d
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "client.properties").write_bytes(text.encode(encoding))
        return ClientProperties(tmp_path / "client.properties").connection

    return load


@pytest.mark.parametrize("text", [JAVA, LIBRDKAFKA], ids=["java", "librdkafka"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", " \n"])
def test_both_dialects_give_the_same_login_however_saved(load, text, encoding, newline):
    assert load(text.replace("\n", newline), encoding) == {
        "client_id": "berth",
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_plain_username": "zoë",
        "sasl_plain_password": 'p="; \\#d',
    }


@pytest.mark.parametrize("password", ["ends\\", r"c:\users\new", "=:#!", "a b", "pässwörd€😀"])
def test_a_password_of_librdkafka_is_taken_as_it_stands(load, password):
    login = load(f"{PLAIN}sasl.password={password}\nsasl.username=ann")
    assert (login["sasl_plain_username"], login["sasl_plain_password"]) == ("ann", password)


def test_a_store_in_place_of_the_file_is_refused(certificates):
    with pytest.raises(LogError, match=r"store\.p12: this is not text"):
        ClientProperties(certificates / "store.p12")


def test_certificates_may_be_files_or_continued_lines(load, certificates):
    def inline(name):
        return (certificates / name).read_text().strip().replace("\n", " \\\n  ")

    for settings in (
        f"ssl.truststore.certificates={inline('ca.pem')}\nssl.keystore.key={inline('locked.key')}\n"
        f"ssl.keystore.certificate.chain={inline('berth-agent.pem')}\nssl.key.password=key-secret",
        f"ssl.ca.location={certificates}/ca.pem\nssl.key.location={certificates}/berth-agent.key\n"
        f"ssl.certificate.location={certificates}/berth-agent.pem",
    ):
        context = load(f"security.protocol=SSL\n{settings}")["ssl_context"]
        assert [ca["subject"] for ca in context.get_ca_certs()] == [((("commonName", "ca"),),)]
        assert context.check_hostname


def test_checks_are_relaxed_only_as_far_as_asked(load):
    names = load("security.protocol=SSL\nssl.endpoint.identification.algorithm=")["ssl_context"]
    assert (names.check_hostname, names.verify_mode) == (False, ssl.CERT_REQUIRED)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("sasl.username=a\nsasl.password=secret", "no security.protocol"),
        ("security.protocol=TLS", "must be one of PLAINTEXT, SSL"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI", "must be one of PLAIN, SCRAM"),
        ("security.protocol=SASL_SSL\nsasl.password=secret", "sasl.mechanism is missing"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.password=secret", "user name"),
        ("# a\na=b \\\n  c\nssl.key.password=secret\\user", "line 4: .u must be followed by"),
        (PLAIN + 'sasl.jaas.config=M required password="secret\\\\user";', "write four"),
        (OAUTH, "needs sasl.oauthbearer.token.endpoint.url"),
        ("security.protocol=SSL\nssl.truststore.location={}/store.p12", "keytool -list -rfc"),
        ("security.protocol=SSL\nssl.keystore.location={}/store.p12", "openssl pkcs12"),
        ("security.protocol=SSL\nssl.ca.location={}/missing.pem", "No such file"),
        ("security.protocol=SSL\nssl.ca.pem=secret", "no valid PEM certificate"),
        ("security.protocol=SSL\nssl.key.location={}/locked.key", "ssl.key.password"),
    ],
)
def test_a_mistake_is_named_without_quoting_a_secret(load, certificates, text, problem):
    with pytest.raises(LogError, match=problem) as refusal:
        load(text.format(certificates))
    assert "client.properties: " in str(refusal.value)
    assert "secret" not in str(refusal.value).replace(str(certificates), "").partition(": ")[2]


def test_oauth_extensions_are_read_in_both_dialects(load):
    start = f"{OAUTH}sasl.oauthbearer.token.endpoint.url=file:token\n"
    for line in (
        "sasl.oauthbearer.extensions=logicalCluster=lkc-1, identityPoolId=pool-2",
        "sasl.jaas.config=M required extension_logicalCluster='lkc-1' \\\n"
        '  extension_identityPoolId="pool-2";',
    ):
        tokens = load(start + line)["sasl_oauth_token_provider"]
        assert tokens.extensions() == {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}


def test_a_mangled_file_is_read_or_refused_but_never_a_crash(load):
    chance, refused = random.Random(5), 0
    for _ in range(500):
        text = list(JAVA)
        for _ in range(chance.randrange(1, 6)):
            text[chance.randrange(len(text))] = chance.choice(
                ["", "\\", "\n", '"', "\0", "\\ud800"]
            )
        try:
            connection = load("".join(text))
        except LogError:
            refused += 1
        else:
            assert all(value.encode() for value in connection.values())
    assert 0 < refused < 500
