# worker.py
import baton
from models import Count, Log

@baton.worker(concurrency=4)
def analyst(log: Log, job: baton.Job) -> Count:
    job.progress(f"reading {len(log.lines)} lines")
    return Count(errors=sum("ERROR" in line for line in log.lines))

analyst.run()
