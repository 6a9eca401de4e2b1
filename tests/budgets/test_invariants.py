"""Any sequence of reservations, settlements and waits, against a plain model of the windows."""

import uuid

from hypothesis import HealthCheck, example, given, settings, strategies as st

from warmfront import Usage
from warmfront.shared.definitions.budget import Scope
from warmfront.shared.store.budgets import Reservation
from warmfront.shared.store.ledger import Payer

CAPS = {"tokens_per_hour": 100, "tokens_per_day": 250}
MINUTES = {"tokens_per_hour": 60, "tokens_per_day": 1440}
PAYER = Payer("job", "step", "run", "session", "agent")
ACTIONS = st.one_of(
    st.tuples(st.just("reserve"), st.integers(1, 110)),
    st.tuples(st.just("spend"), st.integers(1, 70)),
    st.tuples(st.just("settle"), st.integers(0, 100)),
    st.tuples(st.just("wait"), st.sampled_from([1, 30, 60, 61, 700, 1440, 1441, 5000])),
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example([("spend", 28), ("wait", 1441), ("reserve", 73)])
@given(st.lists(ACTIONS, min_size=8, max_size=30))
def test_spending_and_reservations_never_pass_a_cap(clock, client, actions):
    store, scope = client.store, Scope("agent", uuid.uuid4().hex, CAPS)
    held, spent = [], []

    def used(cap, now):
        return sum(tokens for at, tokens in spent if now // 60 - at // 60 <= MINUTES[cap])

    def fits(tokens, now):
        return all(used(cap, now) + tokens <= limit for cap, limit in CAPS.items())

    def settle(reservation, tokens):
        settlement = store.budgets.settle(reservation, tokens, Usage(calls=1))
        store.commit(settlement, settlement)
        spent.append((clock.now, tokens))

    for action, amount in actions:
        if action == "wait":
            clock.now += amount * 60
        elif action == "settle" and held:
            settle(held[0], held.pop(0).tokens * amount // 100)
        elif action != "settle":
            wanted = Reservation(PAYER, [scope], "model", "step", amount, 0, store.new_token())
            obstacle = store.budgets.reserve(wanted, None)
            if not fits(amount, clock.now):
                cap, frees_at = (obstacle.failure.details[key] for key in ("cap", "frees_at"))
                assert (frees_at is None) == (amount > CAPS[cap])
                if frees_at:
                    assert (
                        used(cap, frees_at) + amount <= CAPS[cap] < used(cap, frees_at - 1) + amount
                    )
            elif not fits(amount + sum(one.tokens for one in held), clock.now):
                assert obstacle.kind == "held"
            else:
                assert obstacle is None
                held.append(wanted)
                if action == "spend":
                    settle(held.pop(), amount)
        assert fits(sum(one.tokens for one in held), clock.now)
