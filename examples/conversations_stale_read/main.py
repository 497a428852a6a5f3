"""One agent acts on its cached copy of a conversation that the other has revised.

The store is consistent throughout: the stale copy is in the agent's context.
Run it with `python -m examples.conversations_stale_read.main`.
"""

import logging
import sys
from collections.abc import Callable

from ccs_core import CoherenceAdapterCore, StaleView, requires_current

CONVERSATION = [{"role": "user", "text": "Please send my order to: 12 Harbour Road"}]
REVISION = {"role": "user", "text": "I have moved. Send it to: 7 Mill Lane"}


def send_parcel(conversation: list[dict[str, str]]) -> str:
    """An effect that can't be taken back."""
    address = conversation[-1]["text"].rpartition(": ")[2]
    print(f"  shipping sent the parcel to {address}.")
    return address


def plain() -> str:
    store = {"ticket-7": CONVERSATION}
    cached = store["ticket-7"]
    print("  shipping read the conversation.")
    store["ticket-7"] = [*store["ticket-7"], REVISION]
    print("  support added the customer's new address.")
    return send_parcel(cached)


def guarded() -> str:
    with CoherenceAdapterCore("memory://") as core:
        support, shipping = core.agent("support"), core.agent("shipping")
        send: Callable[..., str] = requires_current("ticket-7", view=shipping)(send_parcel)
        support.write("ticket-7", CONVERSATION)
        cached = shipping.read("ticket-7").value
        print("  shipping read the conversation.")
        support.append("ticket-7", [REVISION])
        print("  support added the customer's new address.")
        try:
            return send(cached)
        except StaleView as refusal:
            print("  shipping was told:", str(refusal).replace("\n", "\n    "))
            return send(shipping.reacquire("ticket-7").value)


def main() -> int:
    logging.getLogger("ccs").setLevel(logging.ERROR)
    print("On a plain store:")
    lost = plain() == "12 Harbour Road"
    print("  LOST: the parcel went to the old address." if lost else "  Nothing was lost.")
    print("\nWith a view, and the effect gated on it:")
    kept = guarded() == "7 Mill Lane"
    print("  KEPT: the revision was acted on." if kept else "  The revision was missed.")
    return 0 if lost and kept else 1


if __name__ == "__main__":
    sys.exit(main())
