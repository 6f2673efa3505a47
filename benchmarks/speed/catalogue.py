"""Every job by name."""

from . import jobs, pricing_jobs

JOBS = jobs.JOBS | pricing_jobs.JOBS
