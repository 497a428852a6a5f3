"""What the users send. Each is quick to send the next message, as people are in a chat."""

MESSAGES = [
    ("ana", "I am vegan"),
    ("bob", "I work nights"),
    ("ana", "I live in Rome"),
    ("cho", "I have a dog"),
    ("bob", "I cycle to work"),
    ("ana", "I speak Italian"),
]
USERS = sorted({user for user, _ in MESSAGES})


def check(remembered):
    """`remembered(user)` is all that the service has of that user, as text."""
    for user in USERS:
        sent = [text for sender, text in MESSAGES if sender == user]
        kept = [text for _, text in MESSAGES if text in remembered(user)]
        print(f"{user} sent {len(sent)} messages, and the service has: {', '.join(kept)}")
        if kept != sent:
            raise SystemExit(f"What the service has of {user} is not what {user} sent.")
