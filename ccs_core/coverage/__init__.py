"""What the one line covers, and what it leaves out.

An adapter knows its framework's own state. What a user's tool does, we find out by reading it:

    def set_profile(user, text):        `syntax` finds its source, and `uses` walks that with the
        profiles[user] = text           objects that it holds. It replaces an item of `profiles`.

A `Survey` gathers what all the tools do to each place, and makes a `Coverage` of it, with the line
that would guard each place (`fixes`). `announce` warns or raises. Nothing of the user's is run.
`reach` needs no source: it finds the stores and agents that code holds, so that they get guarded.
"""
