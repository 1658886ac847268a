# sender.py
import baton
from models import Count, Log

log = Log(lines=["ERROR disk full", "retrying", "ERROR disk full"])
with baton.Client() as client:
    count = client.send("analyst", log, goal="Count the errors", returns=Count, timeout=60)
print(count.errors)
