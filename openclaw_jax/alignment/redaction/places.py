"""Secrets that their place gives away: in a key's block, a URL, a header or a command."""

from collections.abc import Iterator

from openclaw_jax.alignment.redaction.looks import REFERENCE, VALUE, Span, is_a, rule, value_of

_ARGUMENTS = r"\b[^\n|;&]{0,200}?"
# Whatever stands in these places is a secret. Each pattern is tried only if its key matches, which
# saves compiling most of them each time that the plugin starts the engine.
_CERTAIN = {
    "private": r"(?P<value>-{0,5}BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[\s\S]*?(?:END [A-Z0-9 ]+-+|\Z))",
    "putty": r"(?P<value>PuTTY-User-Key-File[\s\S]*?(?:Private-MAC: \w+|\Z))",
    "://.*@": r"://[^\s:/\[]{0,100}:(?!\d{1,5}[/?#])(?P<value>[^\s,]{1,300})@",
    # A text that was cut short can end before the @.
    "://": r"://[\w%+-]{0,100}:(?!\d{1,5}\b|port\b)(?P<value>[^\s/@]{1,300})\Z",
    "@": r"\w:(?P<value>[^\s:]{1,100})@(?:tcp|unix)\(",
    "authorization": r"authorization[\"']? ?[:=] ?[\"']?(?:bearer|basic|token|bot|apikey) +"
    r"(?!(?:tokens?|headers?|auth|scheme)\b)(?P<value>[^\s\"']+)",
    "cookie": r"cookie[\"']?:? *[\"']?(?P<value>[\w.-]+=[^\s\"';]+(?:; *[\w.-]+=[^\s\"';]+)*)",
    "mysql|maria": rf"\b(?:mysql|mariadb)\w*{_ARGUMENTS} (?-i:-p){VALUE}",
    " -p": r"\b(?:sshpass|(?:docker|podman|az|oc|registry) login|mongo(?:sh|dump|restore)?)"
    rf"{_ARGUMENTS} (?-i:-p) ?(?!\d+:\d){VALUE}",
    "redis": rf"\bredis-cli{_ARGUMENTS} -a {VALUE}",
    "zip|sqlcmd": rf"\b(?:(?:un)?zip|sqlcmd){_ARGUMENTS} (?-i:-P) {VALUE}",
    "openssl|keygen": rf"\b(?:openssl|ssh-keygen){_ARGUMENTS} (?:(?-i:-[kNP]) |pass:){VALUE}",
    "hook": r"(?:hooks\.slack\.com/services|/api/webhooks)/(?P<value>[\w/-]{20,})",
    "htpasswd": rf"\bhtpasswd -[a-z]*b[a-z]* \S+ \S+ {VALUE}",
    "-u|-a": rf"\b(?:curl|wget|http){_ARGUMENTS} (?:-u|--user|-a|--auth)[ =]?[\"']?[^\s:]{{0,99}}:"
    r"(?P<value>[^\s\"']+)",
    "echo": rf"\becho (?:-n )?{VALUE} *\| *(?:sudo -S|chpasswd|[^\n|]{{0,200}}--password-stdin)",
    "sqlplus": r"\bsqlplus +\w+/(?P<value>[^\s@]+)",
    "securestring": rf"\bConvertTo-SecureString +(?:-String +)?(?!-){VALUE}",
    "identified": rf"\bidentified (?:with \w+ )?by (?=[\"']){VALUE}",
    "</": r"<\w{0,20}(?:password|secret|token|apikey)>(?P<value>[^<\n]{1,300})</",
    # Tokens with a well-known start, which count even if they were cut short.
    r"_|-|aiza|[ks]ia|eyj|ya29": r"(?<![\w-])(?P<value>(?-i:gh[pousr]_|github_pat_|glpat-|whsec_"
    r"|xox[a-z]-|[sr]k_(?:live|test)_|sk-(?:ant|proj)-|AIza|A[KS]IA(?=[A-Z]*\d|[A-Z]{16})|eyJ"
    r"|ya29\.|(?:sk-|hf_|npm_)(?=[\w-]{8})(?=[a-z_-]*(?:[A-Z\d]|[a-z]{20})))[\w.+/=-]{4,})",
}
# Here, only what looks like a password is one.
_LIKELY = {
    "https:": r"https://(?P<value>[^\s:/@]{8,300})@",
    "bearer": rf"\bbearer +{VALUE}",
    "@": r"\b[\w.]{1,40}:(?P<value>[^\s@/:]{1,99})@(?!sha\d|\d+\.\d+(?:\.\d+)?\b(?!\.))\w",
    "@.*/": rf"\w@[\w.-]+\.[a-z]+ / {VALUE}",
    "as|with": r"\b(?:(?:log|sign) ?in|ssh|ftp) (?:as|with) [\w.@-]+(?: ?[/:] ?| with | and )"
    + VALUE,
}


def spans(text: str) -> Iterator[Span]:
    """Where the secrets stand."""
    for places in (_CERTAIN, _LIKELY):
        for key, pattern in places.items():
            for match in rule(pattern).finditer(text) if rule(key).search(text) else ():
                value = value_of(match)
                if value.is_made_up or (places is _CERTAIN and not is_a(REFERENCE, value.text)):
                    yield value.span
