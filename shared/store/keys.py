"""Key names, the shape of ids, and lifetimes: all that Python and Lua both know.

A key is `wf:KIND:NAME`. A kind holds no colon and the name comes last, so no name, whatever it
holds, can reach another's keys.

    format                  the stored format's version
    job:ID                  hash: spec, status, queue, failure, times
    steps:ID, lanes:ID      hashes: each step's state; the next run of each step to open
    runs:ID, open:ID        sets: all of the job's runs; those that have begun and not ended
    parked:ID, parked-steps:ID   the open runs that have left their wave; how many, by step
    events:ID, breaks:ID    the job's event stream; its cache breaks
    packed:ID, page:ID:N    an ended job's events, in compressed pages; to-pack lists those due
    approvals:ID            hash of pending approvals; decisions:ID holds the answers
    done:ID                 holds one item once the job has ended, for waiters to block on
    run:ID                  hash: spec, state, lease token, outcome, usage
    children:ID             set of a run's open children
    session:ID              hash: who used it last, what follows, how long it stays warm, usage
    log:ID, trace:ID        the session's log; its calls, edits, pings and breaks
    forks:ID                set of the sessions whose logs begin with a part of its own
    turns:ID, session-jobs:ID   its open runs, in order; its jobs
    blob:HASH               content stored once, kept while holders:HASH is not empty
    holds:OWNER             the blobs that a job or a session holds
    index:NAME              jobs by time: all, ended=OWNER, status=S, tenant=T, label=K=V
    index:sessions          sessions by last use; also sessions=OWNER, sessions:tenant=T, :label=K=V
    ledger:ACCOUNT          usage: total, job:ID, hour:N, agent:NAME, tenant:NAME
    budget:KIND:NAME        a scope's rolling windows
    reservations, reservation-expiry
    watch:QUEUE             leases, sleeps, repairs and deadlines, by Redis's own time
    timers:QUEUE            sessions whose cache needs a decision, by the client's clock
    workers:QUEUE           live workers; private-queues lists the queues of embedded ones
    capacity:QUEUE          each live worker's slots
    slots:QUEUE, shares:QUEUE   the runs that hold a slot; how many each tenant holds
    lined:LINE              the runs that wait in a line, which is slots:QUEUE or pace:ENDPOINT
    line:RANK:LINE          its tenants, in turn; with a tab and a tenant, that tenant's runs
    pace:ENDPOINT           the rate limits and what is left of them; paced lists those with a line
    pulse                   when a worker last looked, which shows an outage of Redis
    outage:ENDPOINT         the runs that have failed since a call succeeded, and the next probe
    trouble:ENDPOINT        since and until when the runs that have a fallback avoid it
    busy:HOLDER             set while a worker's watchdog vouches for it
    backoff:ENDPOINT, chore:NAME, signal:NAME    short-lived flags
    warm:HASH, lead:HASH    a cached prefix; the run that is writing it
    habits:AGENT, waits:AGENT, tool-use:AGENT, prefix:HASH    what has been learned
    caches:ACCOUNT, cache:HASH, cache-holders:HASH    Gemini's explicit caches; who uses each
    cache-paid:LABEL, cache-strays:ACCOUNT    storage paid in advance; attempts with no record
    cache-demand:HASH, cache-pause:HASH, implicit:MODEL    what the choice of a cache rests on
    batch:ID                hash: its state, and who tends it; batch-timers says when
    batch-calls:ID, batch-lines:ID, batch-steps:ID    its calls; their requests; their counts
    gathering:GROUP, job-batches:ID    the batch that such calls join; those that hold a job's calls
    tier-waits              runs that wait for flex, or for room in a batch, by the client's clock
    batch-hits:MODEL, batch-refused:ENDPOINT, tier-rounds:AGENT, tier-company:HASH    for the choice
    tiers-told:ID           the choices that a job has reported
    count:NAME              counters for metrics
    spending, spending:PAGE   the pages of hourly spending that are in Redis; each one's lines
    archive                 which database holds the rest of the history
    archived:N              the ids there that can be used again: chats, and idempotency keys
    copied:KIND, restoring:SUBJECT   the jobs or sessions that are in both stores; one on its way
    to-erase, leftovers, late-charges   what the archive's upkeep has yet to do
    celery:*                the broker and the chords
"""

from warmfront.shared.records.jobs import JOB_ID_CHARS

PREFIX = "wf:"
CELERY_PREFIX = f"{PREFIX}celery:"
UNACKED_KEY = f"{CELERY_PREFIX}unacked"
HOLDER_CHARS = 12
LEASE_SECONDS = 8
PREFIX_USE_SECONDS = 86_400

JOB_KINDS = (
    *("job", "steps", "runs", "events", "packed", "breaks", "decisions", "done"),
    *("tiers-told", "ledger:job", "holds:job"),
)
RUN_KINDS = ("run",)
SESSION_KINDS = ("session", "log", "trace", "session-jobs", "holds:session")
"""The keys that outlast the work. A kind that is listed here is deleted and archived with it."""

SHARED_WITH_LUA = {
    "JOB_KINDS": " ".join(JOB_KINDS),
    "RUN_KINDS": " ".join(RUN_KINDS),
    "SESSION_KINDS": " ".join(SESSION_KINDS),
    "PREFIX": PREFIX,
    "CELERY_PREFIX": CELERY_PREFIX,
    "UNACKED_KEY": UNACKED_KEY,
    "HOLDER_CHARS": HOLDER_CHARS,
    "JOB_ID_CHARS": JOB_ID_CHARS,
    "LEASE_MS": LEASE_SECONDS * 1000,
    "PREFIX_USE_MS": PREFIX_USE_SECONDS * 1000,
}


def key(kind: str, name: str | None = None) -> str:
    return f"{PREFIX}{kind}" if name is None else f"{PREFIX}{kind}:{name}"
