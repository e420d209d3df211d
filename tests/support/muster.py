"""`muster run` as the tests start it, some hundreds of times in one run."""

import os

from services.sandbox import muster

# aiohttp reads the public certificate authorities twice as it is imported, which is about a tenth
# of a service's start. No server in a test is signed by one of them.
NO_PUBLIC_AUTHORITIES = {"SSL_CERT_FILE": os.devnull}


class Muster(muster.Muster):
    def __init__(self, *arguments, env=None, **options):
        super().__init__(*arguments, env=NO_PUBLIC_AUTHORITIES | (env or {}), **options)
