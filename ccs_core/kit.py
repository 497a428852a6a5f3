"""What an adapter needs beyond the two call seams of `ccs_core.calls`.

Provisional: unlike the rest of the public API, these names may change in any release.
docs/adapters.md says what each is for.
"""

from ccs_core.calls.conversations import ConversationLock
from ccs_core.calls.direct_actor import DirectActor
from ccs_core.calls.file_news import file_news
from ccs_core.calls.losses import name_loss, suspect_rivals
from ccs_core.calls.participant import Asked, Participant, Said
from ccs_core.calls.prompt_tracker import is_repeated_in
from ccs_core.calls.sent_notices import Mark, Paragraph, SentNotices
from ccs_core.calls.server_chats import ServerChat, note_pins
from ccs_core.calls.supported import require_supported
from ccs_core.calls.tool_call import conflict_in
from ccs_core.calls.turns import NOTHING
from ccs_core.calls.working_copy import WorkingCopy, is_json
from ccs_core.concurrency import (
    FirstComeFirstServed,
    Uncopied,
    awaited,
    caller,
    keep_off_loop,
    offload,
    on_behalf_of,
    running_loop,
    setting,
    twin,
    wait_for,
    workers,
)
from ccs_core.core import check_core, default_core, is_open, require_one_ledger
from ccs_core.coverage.announce import announce, check_coverage
from ccs_core.coverage.entrances import Entrances
from ccs_core.coverage.reach import reachable
from ccs_core.coverage.report import Coverage, Entry
from ccs_core.coverage.survey import GIVEN_STORE, Survey
from ccs_core.files import stock
from ccs_core.files.disk import replace_file
from ccs_core.files.stock import FileUse, StockTool
from ccs_core.forks import mutex
from ccs_core.interrupts import block
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.marker_file import marker_path
from ccs_core.ledger.model import Head, Write, new_id
from ccs_core.ledger.notes import Notes
from ccs_core.ledger.texts import KeptText
from ccs_core.ledger.urls import default_url
from ccs_core.log import log
from ccs_core.protocol.facts import normalised
from ccs_core.protocol.item_changes import Clear, ListSnapshot, Reader
from ccs_core.protocol.records import Author, Version
from ccs_core.protocol.repair import with_both
from ccs_core.protocol.seen import Repair, Seen
from ccs_core.protocol.values import Payload, check_key, check_label, require_positive
from ccs_core.protocol.wording import NOTICE, REFUSED, clip, quote, quoted_block
from ccs_core.sources.source import OWN_STORE, Source, is_in_memory
from ccs_core.stand_ins import passing_for, patch_in_place
from ccs_core.stores.claims import claim_storage, rival_of, warn_of_a_rival
from ccs_core.stores.native import NativeStore, value_of
from ccs_core.stores.schemas import WHERE_IS, Table
from ccs_core.stores.sequence import ItemSequence, OpenSequence
from ccs_core.stores.shared import PostgresStorage, core_for_ordinary_keys, is_named
from ccs_core.views.change import Change
from ccs_core.views.current import Acting, acting
from ccs_core.views.engine import Engine
from ccs_core.views.lost import LostView
from ccs_core.views.observations import Observations
from ccs_core.views.policy import StalePolicy, check_stale_policy
from ccs_core.views.stale import stale
from ccs_core.views.view import writer_of
from ccs_core.views.writer import Writer

__all__ = [  # noqa: RUF022
    # A conversation whose messages the framework keeps.
    "Participant", "Said", "Asked",
    # Who is acting.
    "Acting", "acting", "Author", "DirectActor", "NOTHING", "conflict_in",
    # Which storage, and which ledger.
    "claim_storage", "rival_of", "warn_of_a_rival", "require_one_ledger", "is_in_memory",
    "marker_path",
    "default_core", "default_url", "is_named", "is_open", "Engine", "Ledger",
    "PostgresStorage", "Table", "WHERE_IS", "core_for_ordinary_keys",
    # Reading and writing a framework's memory.
    "NativeStore", "WorkingCopy", "value_of", "is_json", "suspect_rivals",
    "Source", "OWN_STORE", "Writer", "writer_of", "Change", "Write", "Head", "Version", "Payload",
    "Observations", "Seen", "Repair", "LostView", "StalePolicy", "stale", "replace_file",
    # A chat history.
    "ItemSequence", "OpenSequence", "Reader", "ListSnapshot", "Clear",
    # A conversation that is loaded and saved whole.
    "ConversationLock", "Notes", "KeptText", "with_both", "name_loss",
    # Stock file tools.
    "StockTool", "FileUse", "stock", "file_news",
    # Saying what is covered.
    "Survey", "GIVEN_STORE", "Entry", "Coverage", "announce", "check_coverage",
    "reachable", "Entrances",
    # Words for a model.
    "NOTICE", "REFUSED", "quote", "quoted_block", "clip", "normalised", "is_repeated_in",
    "SentNotices", "Paragraph", "Mark", "ServerChat", "note_pins",
    # Threads and event loops.
    "offload", "twin", "wait_for", "awaited", "keep_off_loop", "running_loop", "workers",
    "caller", "on_behalf_of", "setting", "mutex", "block", "FirstComeFirstServed",
    # Checks and odds.
    "check_core", "check_key", "check_label", "check_stale_policy", "require_positive",
    "require_supported", "Uncopied", "passing_for", "patch_in_place", "new_id", "log",
]  # fmt: skip
