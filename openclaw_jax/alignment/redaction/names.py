"""Secrets that a name gives away: `DB_PASSWORD=…`, `--token …`, "my password is …", "密码是…"."""

import re
from collections.abc import Iterator

from openclaw_jax.alignment.redaction.looks import (
    REFERENCE,
    TECHNICAL,
    VALUE,
    Span,
    is_a,
    rule,
    value_of,
)

# Whatever is given for a sure name is a secret. An unsure one has harmless meanings too, so its
# value must also look like a password.
_SURE = (
    r"pass(?:words?|wd|wort|phrase|code)|(?:seed|recovery) phrase|pwd|secret|credentials?|creds"
    r"|(?<![a-z])(?:pw|senha)|pasword|passowrd|kennwort|wachtwoord|(?:require|store|key)pass"
    r"|(?:api|access|private|secret|licen[sc]e|signing|encryption|master|account|app|auth)[ _-]?key"
    r"|(?:api|access|auth|refresh|bearer|bot|session)[ _-]?token|contraseña|mot de passe"
    r"|密码|密碼|口令|密钥|秘钥|密鑰|金鑰|私钥|令牌|凭证|授权码|パスワード|비밀번호|[Пп]ароль"
)
_UNSURE = (
    r"token|(?-i:Key|KEY|Pass|PASS)|(?<![a-z])(?:key|auth|pass|pin|otp|pat|psk|jwt|sig|salt|login)"
    r"|signature|session_?id|authorization"
)
_NAME = (
    rf"(?:(?P<sure>{_SURE})|{_UNSURE})"
    r"(?:(?<![ -~])|(?P<tail>\d?(?:[_-][a-z0-9]{1,20}|(?-i:[A-Z][a-z]{1,20})){0,3}+)(?![a-z_]))"
)
# A database's keys, a language model's tokens and tests that pass have nothing to do with secrets.
_HARMLESS = (
    r"(?:(?:primary|foreign|sort|cache|partition|i18n|translation|dict|rng)[ _-]?key"
    r"|(?:eos|bos|pad|unk|sep|cls|mask|max|design)[ _-]?token\w*|tests? pass)"
)
_SURE_IN_FULL = (
    r"(?-i:(?![A-Z_]*(?:PUBLIC|BYPASS))"
    r"[A-Z0-9_]*(?:TOKEN|PASS|_KEY|_PAT|_AUTH)(?:_\w+)?)|--(?:token|pass)"
    r"|(?:db|user|admin|smtp|mail)[_-]?pass|(?:github|gitlab|slack|npm|hf)[_-]token"
)
# The last part of the name of a setting about a secret, such as PASSWORD_MIN_LENGTH.
_ABOUT = (
    r".*(?:[_-]|(?-i:(?=[A-Z][a-z])))(?:file|user|min|max)?"
    r"(?:file|path|dir|url|uri|name|id|type|len|length|size|count|limit|ttl|expiry|timeout"
    r"|min|max|field|input|header|prefix|policy|regex|enabled|required|reset|stdin|env|mode|method"
    r"|ref|seconds|minutes|days|rounds|strength|form|page|manager|lifetime|endpoint)"
)
# Words that end a phrase, and words by which people describe a password instead of giving it.
_LINKING = (
    r"a|an|the|and|or|but|so|then|please|for|in|on|at|to|of|by|as|if|when|while|with|without|from"
    r"|into|using|via|because|that|which|what|where|it|its|it's|this|these|is|are|was|be|been|not"
    r"|no|too|now|still|also|only|never|always|already|very|my|our|your|their|i|we|you|they|there"
    r"|here|should|must|can|do|don't|does|after|before|than|something|whatever|all|up|out|btw"
)
_DESCRIBING = (
    r"[a-z-]{2,}(?:ed|ing|ly|able|ible)|wrong|(?:in)?correct|(?:in)?valid|empty|blank|weak|strong"
    r"|(?:long|short)(?:er)?|optional|mandatory|(?:un|re)?set|sent|kept|shown|hidden|(?:un)?known"
    r"|written|read|lost|gone|broken|fine|ok|okay|good|bad|right|safe|(?:in)?secure|clear|case-\w+"
    r"|plain(?:text)?|cleartext|same|different|old|new|stale|public|private|present|absent|unique"
    r"|random|part|just|less|more|over|under|inside|below|above|add|fix|make|show|use|check|remove"
    r"|sensitive|important|necessary|simple|easy|hard|ready|due|about|somewhere|none|hashed"
    r"|expire|come|have|require|accept|allow|opaque|jwt|pem|[bs]crypt"
)
# What can follow "password" in the name of a feature.
_FEATURE = (
    r"[a-z-]+(?:tion|sion|ment|ity|ness|less|ance|ence|s)|field|form|input|box|page|screen|dialog"
    r"|prompt|manager|policy|rule|strength|length|hash|change|recovery|login|auth|grant|flow|file"
    r"|store|storage|column|variable|flag|option|argument|parameter|support|logic|link|email|code"
)
_HAN = r"[\u4e00-\u9fff]"
_CHINESE_IS = r"就是|是|为|為|改成|改为|改為|设为|设成|设置为|设置成|换成|如下|は"
_CHINESE_DESCRIBING = (
    rf"[不没错对空否在从用由通被必可怎什多哪谁啥这那有已要需应会加明正随默存写放过无的了吗]"
    rf"|一[个些次]|{_HAN}*[的吗时]$|环境|配置"
)


def spans(text: str) -> Iterator[Span]:
    """Where the values stand that are given for a secret's name."""
    names = [x for x in rule(_NAME).finditer(text) if not is_a(_ABOUT, x["tail"] or "")]
    for name in names:
        before, end = text[max(0, name.start() - 60) : name.start()], name.end()
        in_full = rule(r"[^\w-]").split(before)[-1] + name[0]
        if rule(rf"(?<![a-z]){_HARMLESS}\Z").search(before + name[0]):
            continue
        sure = bool(name["sure"]) or is_a(_SURE_IN_FULL, in_full)
        yield from _assigned(text, end, before, in_full, sure)
        is_mine = rule(r"\b(?:(?:my|our) (?:\w+ )?|(?:github|gitlab|slack|npm|pypi) )token$")
        is_code = re.match(r"[A-Z][a-z]", name["tail"] or "")  # "PasswordForm is slow"
        is_told = (sure and not is_code) or bool(is_mine.search(before + name[0]))
        yield from _told(text, end, before, is_told)
        if is_told or name[0] == "token":
            yield from _told_later(text, end)
        if name[0] != "pin":
            yield from _beside(text, end)
        if not text.isascii():
            yield from _told_in_chinese(text, end, sure)
    if names:
        yield from _named_afterwards(text)


def _assigned(text: str, end: int, before: str, name: str, sure: bool) -> Iterator[Span]:
    """The value after `=`, a colon, or a space as in a flag."""
    sign = (
        r"""[\\"'\]*`]{0,2}[ \t]{0,9}(?:: *str\w* *=|[:?]=|[=-]>|={1,3}|[:：＝|])(?:\*\*)?\s{0,9}"""
    )
    if not (match := rule(rf"(?P<sign>{sign}|[ \t]{{1,9}}){VALUE}").match(text, end)):
        return
    value, sign = value_of(match), match["sign"].strip()
    if not value.is_quoted:  # the next parameter of a URL or a connection string is no part of it
        value = value._replace(text=re.split(r"[&;](?=[\w ]{3,}=)", value.text)[0])
    if is_a(REFERENCE, value.text) or (name == "PWD" and value.text[0] == "/"):
        return
    is_wordy = is_a(_LINKING, value.text) or is_a(_DESCRIBING, value.text)
    if is_a("pin|otp", name) and not sure:
        if is_a(r"\d{4,}", value.text):
            yield value.span
        return
    is_argument = rule(r" (?:to|as|into|through|along|down)\b").match(text, match.end())
    if is_a("pass", name) and not sign and is_argument:  # as in "pass n_jobs=4 to the search"
        return
    if "=" in sign:
        sure |= sign == match["sign"] and is_a(r"\w*token|pass", name)
        is_given = match["sign"] == "=" or value.is_quoted or not is_a(_LINKING, value.text)
    elif sign:  # a colon can also start a remark, as in "password: users cannot change it"
        last = rf"[,;.\n\"'}}]|[ \t]*(?:\Z|[^ -~]|\w+:|(?:{_LINKING})\b)"
        stands_alone = rule(last).match(text, value.span[1]) or "_" in name
        is_given = value.is_quoted or bool(stands_alone and not is_wordy and "|" not in sign)
        if name.endswith("phrase") and (phrase := _phrase(text, value.start)):
            value, is_given = max(value, value._replace(text=phrase)), True
    elif name.startswith("-"):
        is_given = not (is_wordy or is_a(r"-.*|flag|option|argument|parameter", value.text))
    elif value.is_quoted:
        is_given = " " not in value.text
    else:  # as in "user bob, password swordfish"
        lead = r"\b(?:(?:user(?:name)?|login):? \S+ (?:and |with )?|with |(?:use|with) the )\Z"
        is_led = is_a("password", name) and rule(lead).search(before)
        is_given = bool(is_led) and not (is_wordy or is_a(_FEATURE, value.text))
    is_pin = sure and is_a(r"\d{4,}", value.text)
    is_count = value.text.isdigit() and "=" not in sign  # as in "token 12345 of the file"
    if (sure and is_given) or is_pin or (value.is_made_up and not is_count):
        yield value.span


def _told(text: str, end: int, before: str, sure: bool) -> Iterator[Span]:
    """The value in a sentence such as "the password for staging is ..."."""
    verb = r"is|was|are|['’]s|will be|should be|ist|est|es"
    if rule(r"\b(?:set|change|reset|update|rotate)\w* [^.,;]*\Z").search(before):
        verb += "|to"
    whose = r"(?: +(?:for|of|on|to|at|in|from|i|we)(?: +\S+){1,5}?)??"
    link = rf"(?P<verb>(?: +|(?=['’]))(?:{verb})\b:?\s*(?:(?:now|just|still|set to) )?)|(?<=\w):\s+"
    if not (match := rule(rf"{whose}(?:{link}){VALUE}").match(text, end)):
        return
    value = value_of(match)
    sure |= text[:end].endswith("token") and value.text.count("-") >= 2
    sure &= (match["verb"] or "").strip() != "are"  # "passwords are ..." describes them
    if is_a(r"\d{4,}", value.text):
        if sure or match["verb"]:
            yield value.span
    elif value.is_made_up:
        yield value.span
    elif sure and match["verb"] and not is_a(f"{REFERENCE}|{TECHNICAL}", value.text):
        phrase = _phrase(text, value.start)
        if value.is_quoted:
            yield value.span
        # A phrase of four words without a linking one is a passphrase, whatever its first word.
        elif phrase and (phrase.count(" ") >= 3 or not is_a(_DESCRIBING, value.text)):
            yield value.start, max(value.span[1], value.start + len(phrase))


def _told_later(text: str, end: int) -> Iterator[Span]:
    """The value further on in the sentence, as in "the password has been changed to a1b2c3d4"."""
    rest = re.split(r"[.!?;] |\n", text[end : end + 70])[0]
    link = r"(?:\b(?:is|was|(?:changed|set|updated|reset) to)|:) (?:now |currently )?"
    for found in rule(link).finditer(text, end, end + len(rest)):
        if match := rule(VALUE).match(text, found.end()):
            value = value_of(match)
            if len(value.text) >= 7 and value.is_made_up and not re.search(r"[_.=/(]", value.text):
                yield value.span


def _phrase(text: str, start: int) -> str:
    """The words from here up to a punctuation mark or a linking word."""
    found = rule(rf"(?:(?!(?:{_LINKING})(?![\w-]))[a-z][\w'-]*+ ?){{1,24}}").match(text, start)
    return found[0].rstrip() if found else ""


def _told_in_chinese(text: str, end: int, sure: bool) -> Iterator[Span]:
    link = rf" ?(?P<between>{_HAN}{{0,6}}?)(?:(?:{_CHINESE_IS})了?[:： ]*|[:：用] *)"
    if match := rule(link + VALUE).match(text, end):
        value = value_of(match)
        # "密码是abc" gives one. "密码用bcrypt加密" and "密码字段是pwd" do not.
        is_direct = sure and not match["between"] and "用" not in match[0]
        if value.is_made_up or (is_direct and not is_a(f"{REFERENCE}|{TECHNICAL}", value.text)):
            yield value.span
    elif sure:
        match = rule(rf"(?:是|改成|改为)(?P<value>{_HAN}{{2,12}}\w*)").match(text, end)
        if match and not rule(_CHINESE_DESCRIBING).match(match["value"]):
            yield match.span("value")


def _beside(text: str, end: int) -> Iterator[Span]:
    """The value in "密码abc123", "login admin / a1b2c3" or `define("PASSWORD", "a1b2c3")`."""
    after_a_user = r"(?: +(?:is|are))?[:： 是]+[\w.@-]+ ?[/:] ?| are [\w.@-]+ and "
    in_code = r"""(?:["'](?:, *| value=)|=?\((?:["'][^"']{1,99}["'], *)?)(?=["'])| --body """
    link = rf"(?<![ -~])|{after_a_user}| +[-–—] +|\n| \(|[,?]? it(?:['’]?s| is) "
    match = rule(rf"(?:(?:{link})(?=\w)|{in_code}){VALUE}").match(text, end)
    if match and (value := value_of(match)).is_made_up:
        yield value.span


def _named_afterwards(text: str) -> Iterator[Span]:
    """The value in a sentence such as "use ... as the password"."""
    english = r" +(?:as|is) +(?:(?:the|my|our|your) +(?:\w+ +){0,2}?)?"
    link = rf"{english}| ?(?:作为|当作|是){_HAN}{{0,6}}?"
    pattern = rf"(?<![!-~]){VALUE}(?:{link})(?:{_SURE}|token|key|pin)(?![a-z])"
    for match in rule(pattern).finditer(text):
        if (value := value_of(match)).is_made_up:
            yield value.span
