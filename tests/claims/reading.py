"""Reading what the front end is sent, as a user would see it."""

import json
import xml.etree.ElementTree as ET


def parsed(markup):
    return ET.fromstring(f"<div>{markup}</div>")


def text(element):
    return "".join(element.itertext())


def having(root, css_class):
    return [e for e in root.iter() if css_class in e.get("class", "").split()]


def section(card, title):
    """The first section whose heading starts with `title`, or an empty one."""
    found = (s for s in card.iter("section") if text(s.find("h4")).startswith(title))
    return next(found, ET.Element("section"))


def selects(element):
    return json.loads(element.get("data-selects"))


def card_of(navigator, *names):
    return parsed(navigator.focus(names)["card"])
