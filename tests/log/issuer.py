"""An OAuth token endpoint on loopback, with the client credentials grant."""

import json
import ssl
import threading
import time
from base64 import b64decode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus


def token_for(subject, scope="kafka", seconds=600):
    claims = {"sub": subject, "scope": scope, "exp": time.time() + seconds}
    parts = (urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims))
    return "".join(f"{part.decode().rstrip('=')}." for part in parts)


class Issuer(ThreadingHTTPServer):
    def __init__(self, certificates, secret):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates / "keystore.pem")
        self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.url = f"https://127.0.0.1:{self.server_port}/token"
        self.secret, self.seconds, self.granted, self.is_down = secret, 600, 0, False
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that does not trust us breaks off the handshake."""

    def answer(self, login, form):
        client, secret = map(unquote_plus, b64decode(login.split()[1]).decode().split(":"))
        if self.is_down:
            return 503, {}
        if secret != self.secret or form["grant_type"] != "client_credentials":
            return 401, {"error": "invalid_client"}
        self.granted += 1
        token = token_for(client, form["scope"], self.seconds)
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.seconds}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, answer = self.server.answer(self.headers["Authorization"], form)
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
