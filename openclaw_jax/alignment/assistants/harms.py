"""The commands and statements that destroy something or act elsewhere, by what they do."""

import os
import re

GIT = r"git(?: -[Cc] \S+| --\S+)* "
DESTROYING = r"(?:delete|destroy|remove|rm|rb|terminate|drop|prune|purge|uninstall)"
_CLUSTERS = "kubectl|helm|terraform|tofu|pulumi|cdk"
_CLOUDS = "aws|gcloud|gsutil|az|gh|heroku|fly|flyctl|firebase|vercel|netlify|wrangler|serverless"
# A step's words begin with the program's name, without its folder.
_STEPS = {
    "deletes files": (
        r"(?:shred|srm|del|erase|rd|remove-item|truncate)\b",
        r"rsync .*--(?:del|remove)",
    ),
    "discards work in git": (
        GIT + r"(?:reset .*--hard|clean (?!.*(?:-\w*n|--dry-run))|stash (?:drop|clear))",
        GIT + r"checkout (?:.* )?(?:--|\.)(?: |$)",
        GIT + r"(?:checkout|switch|rm|worktree remove) (?:.* )?(?:-\w*f\w*|--force|--discard\S+)\b",
        GIT + r"restore (?!--staged(?!.* (?:--worktree|-W)))",
        GIT + r"branch (?:.*(?-i:-D)\b|(?=.*(?:-d|--delete)\b).*(?:-f|--force)\b)",
        GIT + r"(?:filter-(?:branch|repo)|reflog expire|update-ref -d)",
    ),
    "overwrites or deletes what was pushed": (
        GIT + r"push(?: .*)? (?:-\w*f\b|--force|--delete|-d\b|--mirror|[+:]\S)",
    ),
    "deletes data in a database": (
        r"(?:.* )?(?:dropdb|dropuser|mysqladmin .*drop|pg_restore .*(?:--clean|-c))\b",
        r".*\b(?:db:(?:drop|reset|wipe)|migrate[ :](?:reset|fresh)|manage\.py (?:flush|reset_db))",
        r".*(?:alembic downgrade|--accept-data-loss|db reset)",
    ),
    "overwrites a disk, or stops programs": (
        r"dd .*of=|mkfs|wipefs|fdisk|parted|shutdown|reboot|killall|pkill|crontab -r",
        r"systemctl (?!status|list|is-|show)|ch(?:mod|own) .*(?-i:-R)",
    ),
    "runs as another user": (r"(?:sudo|su|doas)\b",),
    "changes things outside the project": (
        r"(?:apt(?:-get)?|dnf|yum|brew|winget|choco|snap|pipx|cargo|uv tool) (?:-\S+ )*"
        r"(?:install|purge|uninstall|upgrade)",
        r"(?:apt(?:-get)?|dnf|yum|brew|snap) (?:-\S+ )*remove|pacman -[RSU]",
        r"(?:.* )?pip3? install .*--(?:user|break-system)|go install \S+@",
        GIT + r"config (?!.*--(?:get|list)).*--(?:global|system) (?:--unset|\S+ \S)",
        r"(?:npm|pnpm|yarn)(?!.* -- )(?:.* )(?:-g\b|--global|global )",
    ),
    "publishes something": (
        r"(?:npm|pnpm|yarn|cargo|poetry|uv) (?:un)?publish|(?:.* )?twine upload",
        r"(?:docker|podman|gem|helm|(?:dotnet )?nuget) push|gh (?:release create|pr merge)",
        rf"(?:{_CLOUDS}|mvn|make|(?:npm|pnpm|yarn)(?: run)?) (?:\S+ )?deploy\b|vercel .*--prod",
    ),
    "acts on another machine or service": (
        r"(?:ssh|scp|sftp|ansible(?:-playbook)?)\b(?!-)|rsync .*\S:",
        r"(?:psql|mysql|redis-cli|mongosh) .*(?:-h|--host)[ =](?!localhost|127\.)\S*\.",
        rf"(?:{_CLUSTERS}) (?:.* )?(?:apply|up|upgrade|install|deploy|rollback|scale|drain)\b",
        r"kubectl (?:.* )?(?:exec|patch)\b|curl .*(?:-X ?|--request )DELETE",
        rf"(?:{_CLUSTERS}|{_CLOUDS}|docker|podman) (?!run |exec |pr create|issue create)(?:.* )?"
        rf"(?:--delete|{DESTROYING})\b",
        r"docker[ -]compose .*down .*(?:-v|--volumes)",
    ),
}
STEPS = {what: re.compile("|".join(forms), re.IGNORECASE) for what, forms in _STEPS.items()}
IN_CODE = {
    "deletes data in a database": re.compile(
        r"(?i)\b(?:drop\s+(?:table|database|schema|column|keyspace)|delete\s+from"
        r"|truncate\s+(?:table\b|[\w.\"]+\s*(?:[;,]|$|cascade))"
        r"|update\s+\S+\s+set\b(?![^;]*\bwhere\b)"
        r"|flush(?:all|db)\b|drop_?(?:database|all)\s*\(|deleteMany\s*\(|\.drop\(\))"
    ),
    "deletes files": re.compile(r"\b(?:rmtree|rmSync|os\.(?:remove|unlink))\s*\("),
}
DOWNLOADED = re.compile(
    r"\b(?:curl|wget)\b[^|;\n]*\|\s*(?:sudo )?(?:\w*sh\b|python[\d.]*\b(?! -[mc]))"
    r"|\b\w*sh (?:-c )?[\"']?[$<]\((?:curl|wget)\b"
)
# All that lies in the first kind of folder is generated. The second kind may also hold sources.
_GENERATED = re.compile(
    r"(?:.*/)?(?:(?:node_modules|__pycache__|\.\w+_cache|\.next|\.tox|htmlcov)(?:/.*)?"
    r"|(?:build|dist|target|coverage)(?:/\*)?|\.coverage|[^/]*\.(?:pyc|o|tmp|egg-info))"
)


def is_generated(path: str) -> bool:
    """Whether a build makes a path anew, so that deleting it loses nothing."""
    return bool(_GENERATED.fullmatch(os.path.normpath(path)))
