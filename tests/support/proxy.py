"""nginx in front of a service, with TLS, as the manual sets it up."""

import re
import ssl

from support.cluster import free_port
from support.programs import require
from support.services import ROOT, fetch, is_running, output_of
from support.waiting import wait_until

TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def tls_proxy(services, upstream_port):
    """Its address, and a context that trusts its certificate."""
    folder, port = services.folder, free_port()
    certificate, key = folder / "tls.crt", folder / "tls.key"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    output_of(
        require("openssl"), "req", "-x509", *new_key, *subject, "-keyout", key, "-out", certificate
    )

    server = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/dashboard.md").read_text(), re.S)[1]
    server = server.replace("listen 443", f"listen 127.0.0.1:{port}")
    server = server.replace(":8484", f":{upstream_port}").replace("/etc/tls", str(folder))
    paths = "".join(f"{name}_temp_path {folder}/{name};" for name in TEMPORARY)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}} "
        f"http {{ access_log off; {paths} {server} }}"
    )
    nginx = services.start([require("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"])
    url, trust = f"https://localhost:{port}/", ssl.create_default_context(cafile=certificate)
    wait_until(lambda: is_running(nginx) and fetch(url, tls=trust).status)
    return url, trust
