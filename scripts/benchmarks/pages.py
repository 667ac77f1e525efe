"""Fetches a listing in pages of 500 and parses none of it: the least that a backup could do."""

import http.client
import re
import ssl
import sys
from pathlib import Path
from urllib.parse import quote

port, authority, token_file, path = sys.argv[1:]
tls = ssl.create_default_context(cafile=authority)
connection = http.client.HTTPSConnection("127.0.0.1", int(port), context=tls)
headers = {"Authorization": f"Bearer {Path(token_file).read_text()}"}
token, pages = b"", 0
while token or not pages:
    connection.request("GET", f"{path}?limit=500&continue={quote(token)}", headers=headers)
    found = re.search(rb'"continue":"([^"]*)"', connection.getresponse().read())
    token, pages = found[1] if found else b"", pages + 1
print(pages, "pages")
