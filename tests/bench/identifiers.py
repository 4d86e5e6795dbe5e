"""Sets `scrub` beside Presidio's pattern recognizers: identifiers.py MEASURE_PROGRAM

Both get the same texts, and are scored in the same way. Presidio has no recognizer for secrets, so
the texts hold none.
"""

import json
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import mimesis
import phonenumbers
import prose_generator as prose
import tldextract
from faker import Faker
from faker.config import AVAILABLE_LOCALES
from presidio_analyzer.predefined_recognizers import (
    CreditCardRecognizer,
    EmailRecognizer,
    IbanRecognizer,
    PhoneRecognizer,
)

KINDS = ["email", "phone", "card", "iban"]
TEXTS, ROUNDS = 540, 3
LOCALES = ["en_US", "en_GB", "en_IN", "de_DE", "fr_FR", "es_ES", "es_MX", "it_IT", "nl_NL", "pl_PL"]
# The last six countries are not in prose_generator.py.
LOCALES += ["pt_BR", "ja_JP", "sv_SE", "cs_CZ", "tr_TR", "ko_KR", "en_AU", "da_DK"]
MORE = ["de_AT", "de_CH", "nl_BE", "pt_PT", "fi_FI", "no_NO", "el_GR", "hu_HU", "ro_RO", "ru_RU"]
MORE += ["uk_UA", "zh_CN", "id_ID", "he_IL", "en_NZ", "es_AR", "en_CA", "th_TH"]
# Faker's other locales, and Faker.js, check rules that were not written for them. Never look at
# what is missed in those two samples: that would make them tuning samples.
HELD_OUT = [
    locale
    for locale in sorted(AVAILABLE_LOCALES)
    if locale[-2:] in phonenumbers.SUPPORTED_REGIONS - {tuned[-2:] for tuned in LOCALES + MORE}
]


def faked(count, locales, seed):
    """Words and values from Faker, and phone numbers from libphonenumber too. No sentence says what
    its value is."""
    Faker.seed(seed)
    chance, fakers, texts = random.Random(seed), [Faker(locale) for locale in locales], []
    british = Faker("en_GB")

    def phone(fake, region):
        if chance.random() < 0.5 and hasattr(fake, "phone_number"):
            return fake.phone_number()
        types = phonenumbers.PhoneNumberType
        number = phonenumbers.example_number_for_type(
            region, chance.choice([types.MOBILE, types.FIXED_LINE])
        )
        number.national_number += chance.randrange(1000) - number.national_number % 1000
        forms = phonenumbers.PhoneNumberFormat
        form = chance.choice([forms.NATIONAL, forms.INTERNATIONAL, forms.E164])
        return phonenumbers.format_number(number, form)

    def value(kind, fake, region):
        makers = {
            "email": [fake.email, fake.free_email, fake.company_email],
            "phone": [lambda: phone(fake, region)],
            "card": [fake.credit_card_number],
            "iban": [fake.iban if region not in ["IN", "MX"] else british.iban],
            "date": [fake.date, fake.iso8601, fake.time, lambda: fake.date_time().strftime("%c")],
            # Faker's Bengali price tags raise an error.
            "amount": [
                british.pricetag if region == "BD" else fake.pricetag,
                fake.pydecimal,
                fake.pyint,
            ],
            "hash": [fake.md5, fake.sha1, fake.sha256],
            "id": [fake.uuid4, fake.ean13, fake.isbn13, fake.ipv4, fake.mac_address, fake.postcode],
        }
        return str(chance.choice(makers[kind])())

    for n in range(count):
        fake, region = fakers[n % len(fakers)], locales[n % len(fakers)][-2:]
        text = prose.Text(region)
        for kind in chance.choices(KINDS + prose.KEPT, k=8):
            sentence = f"{fake.sentence(5)[:-1]} {{}} {fake.sentence(3).lower()} "
            text.add(kind, sentence, value(kind, fake, region))
        texts.append(text)
    return texts


def mimicked(count, seed=1):
    """The same from Mimesis, in each of its locales, and without IBANs."""
    chance, texts = random.Random(seed), []
    locales = list(mimesis.Locale)
    for n in range(count):
        locale = locales[n % len(locales)]
        fake = mimesis.Generic(locale, seed=seed + n)
        makers = {
            "email": [fake.person.email],
            "phone": [fake.person.phone_number],
            "card": [fake.payment.credit_card_number],
            "date": [fake.datetime.formatted_date, fake.datetime.datetime, fake.datetime.timestamp],
            "amount": [fake.finance.price, fake.finance.price_in_btc, fake.numeric.float_number],
            "hash": [fake.cryptographic.hash],
            "id": [fake.cryptographic.uuid, fake.code.imei, fake.code.ean, fake.code.isbn]
            + [fake.internet.ip_v4, fake.address.postal_code],
        }
        text = prose.Text(locale.value)
        for kind in chance.choices(list(makers), k=8):
            before, after = (" ".join(fake.text.words(words)) for words in (5, 3))
            text.add(kind, f"{before} {{}} {after}. ", str(chance.choice(makers[kind])()))
        texts.append(text)
    return texts


def faked_in_js(count, seed):
    """The same from Faker.js, in each of its locales."""
    command = ["node", Path(__file__).with_name("faker_js.cjs"), str(count), str(seed)]
    texts = []
    for locale, values in json.loads(subprocess.check_output(command)):
        texts.append(prose.Text(locale))
        for kind, before, value, after in values:
            texts[-1].add(kind, f"{before} {{}} {after}. ", value)
    return texts


def exeat(texts):
    given = json.dumps([text.text for text in texts])
    done = subprocess.run([sys.argv[1]], input=given, capture_output=True, text=True, check=True)
    measured = json.loads(done.stdout)
    return measured["seconds"], measured["spans"]


def presidio(phones):
    """The recognizers alone, without the language model that its analyzer would run first."""
    recognizers = [EmailRecognizer(), phones, CreditCardRecognizer(), IbanRecognizer()]

    def spans(text):
        found = [it.analyze(text, it.supported_entities, None) for it in recognizers]
        return [(result.start, result.end) for results in found for result in results]

    def run(texts):
        spans(texts[0].text)
        started = time.perf_counter()
        found = [spans(text.text) for text in texts]
        return time.perf_counter() - started, found

    return run


def shares(texts, found):
    """An identifier is masked if all its letters and digits are. Others must be untouched."""
    right, seen = Counter(), Counter()
    for text, spans in zip(texts, found, strict=True):
        hidden = {at for start, end in spans for at in range(start, end)}
        for kind, start, end in text.values:
            signs = {at for at in range(start, end) if text.text[at].isalnum()}
            is_right = signs <= hidden if kind in KINDS else not signs & hidden
            for name in [kind, "masked" if kind in KINDS else "kept"]:
                right[name] += is_right
                seen[name] += 1
    names = ["masked", *KINDS, "kept", *prose.KEPT]
    return [f"{right[name] / seen[name]:.1%}" if seen[name] else "" for name in names]


def main():
    # Presidio checks a domain with this, which would otherwise download its list of suffixes.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    samples = {
        "prose_generator.py": prose.texts(TEXTS, seed=2, kinds=KINDS),
        "Faker": faked(TEXTS, LOCALES, seed=1),
        "Faker, more locales": faked(TEXTS, MORE, seed=2),
        "Mimesis": mimicked(TEXTS),
        "held out: Faker, other countries": faked(TEXTS, HELD_OUT, seed=3),
        "held out: Faker.js": faked_in_js(TEXTS, seed=4),
    }
    for name, texts in samples.items():
        if sys.argv[2:] and sys.argv[2] not in name:
            continue
        regions = sorted({text.country for text in texts})
        finders = {
            "Exeat": exeat,
            "Presidio": presidio(PhoneRecognizer()),
        }
        # Mimesis and Faker.js have languages, not countries.
        if set(regions) <= phonenumbers.SUPPORTED_REGIONS:
            told = PhoneRecognizer(supported_regions=regions)
            finders["Presidio, told the countries"] = presidio(told)
        rounds = [{who: run(texts) for who, run in finders.items()} for _ in range(ROUNDS)]
        size = sum(len(text.text.encode()) for text in texts)
        print(f"\n{name}: {sum(len(text.values) for text in texts)} values in {size} bytes")
        print("finder", "masked", *KINDS, "kept", *prose.KEPT, "MB/s", "time (range)", sep=" | ")
        for who in finders:
            seconds = statistics.median(each[who][0] for each in rounds)
            ratios = sorted(each[who][0] / each["Exeat"][0] for each in rounds)
            ratio = f"{statistics.median(ratios):.0f} ({ratios[0]:.0f} to {ratios[-1]:.0f})"
            speed = f"{size / seconds / 1e6:.3g}"
            print(who, *shares(texts, rounds[0][who][1]), speed, ratio, sep=" | ")


if __name__ == "__main__":
    main()
