"""The image's health check: fails unless the process in this container is ready."""

import os
import sys
from http.client import HTTPConnection

address = os.environ["STREAM_APP_HTTP"].replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]")
connection = HTTPConnection(address, timeout=4)
try:
    connection.request("GET", "/readyz")
    response = connection.getresponse()
except OSError as error:
    sys.exit(f"{address}: {error}")
print(response.read().decode().strip())
sys.exit(response.status != 200)
