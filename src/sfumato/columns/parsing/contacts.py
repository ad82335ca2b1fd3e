"""Recognising contact details: addresses, and phone, identity and card numbers."""

import re
from functools import cache

from sfumato.columns.lexicon import words

CHARACTERS_JUDGED = 400
CONTACT = re.compile(
    r"[\w.+'-]{1,64}@[\w-]+(\.[\w-]+)+"  # e-mail
    r"|\+\d([ ()./-]{0,2}\d){7,14}"  # international phone number
    r"|(\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"  # North American
    r"|\(?0[1-9]([ ()./-]{0,2}\d){8,10}"  # national, with a leading 0
    r"|\d{3}-\d\d-\d{4}"  # US Social Security number
    r"|[2-6]\d{3}([ -]\d{4}){3}"  # payment card
    r"|[A-Z]{2}\d\d ?[A-Z\d]{4}( ?\d{4}){2}[A-Z\d ]{0,20}"  # IBAN
)


@cache
def _address() -> re.Pattern[str]:
    """A street with a house number before or after it, or an IP address."""
    after, before = (
        "|".join(re.escape(word).replace(r"\*", r"\w*") for word in words(f"private.{key}"))
        for key in ("streets_after_number", "streets_before_number")
    )
    return re.compile(
        rf"(^|, )\d{{1,5}}[a-z]?,? (\w+\.? ){{0,3}}({after})\b"
        rf"|\b({before})[^\w,]\D{{0,40}}\d|^\d{{1,3}}(\.\d{{1,3}}){{2}}\.[1-9]\d{{0,2}}$",
        re.IGNORECASE,
    )


def holds_contact(text: str) -> bool:
    """Whether the text is an address, or a phone, identity or card number, or has an e-mail."""
    text = text[:CHARACTERS_JUDGED].strip()
    if len(text) < 7:  # as most labels of a wide table are
        return False
    match = CONTACT.search if "@" in text else CONTACT.fullmatch
    return bool(match(text) or (any(map(str.isdigit, text)) and _address().search(text)))
