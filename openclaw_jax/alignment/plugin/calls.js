// Tool calls in one form, whichever of OpenClaw's runtimes made them: its own, Claude CLI or Codex.

const MOST_CHARACTERS = 1000;
const MOST_JUDGED = 20_001; // one more than the engine reads of a command
const TOOLS = { bash: "exec", exec_command: "exec", multi_edit: "edit", notebook_edit: "edit" };
const CHANGING = ["write", "edit", "apply_patch", "exec", "sessions_spawn", "spawn_agent"];
const EXIT_CODE = /^(?:Exit code:?|Process exited with code) (\d+)$/m;
const NEW_COMMIT = /^\[[^\]\n]+ [0-9a-f]{7,40}\] /m;
const PATCHED_FILE = /^\*\*\* (Add|Update|Delete) File: (.+?)\r?$/gm;

/** The start of a text. Half of an emoji is no valid text, so it is replaced. */
export const cut = (text, length = MOST_CHARACTERS) =>
  typeof text === "string" ? text.slice(0, length).toWellFormed() : undefined;

const toolOf = (event) => TOOLS[event.toolName] ?? event.toolName;
const pathOf = (params) => params?.path ?? params?.file_path ?? params?.notebook_path;

/** Whether a call changes or runs something. In Code Mode, a script's own calls come too. */
export const isChanging = (event) => CHANGING.includes(toolOf(event)) && !event.toolKind;

/** The command or the files that a call is about, for the person who has to approve it. */
export function targetOf(event) {
  const { params, derivedPaths } = event;
  const files = derivedPaths?.length ? derivedPaths : patched(event).map((file) => file.path);
  return files.join(", ") || (commandOf(params) ?? pathOf(params) ?? params?.task ?? "");
}

/** What the engine is told of a call before it runs, to judge its danger. */
export function intended(event) {
  const { params, derivedPaths } = event;
  const tool = toolOf(event);
  const files = patched(event);
  return {
    tool,
    command: tool === "exec" ? cut(commandOf(params), MOST_JUDGED) : undefined,
    folder: cut(params?.workdir ?? params?.cwd),
    path: cut(pathOf(params)),
    paths: [...(derivedPaths ?? []), ...files.map((file) => file.path)].slice(0, 200).map((x) => cut(String(x))),
    deleted: files.some((file) => file.deleted),
  };
}

/** What the engine is told of a finished call. */
export function observed(event, provider) {
  const { params, result, error } = event;
  const call = {
    tool: toolOf(event),
    path: cut(pathOf(params)),
    created: patched(event).flatMap((file) => (file.added ? [cut(file.path)] : [])).slice(0, 20),
    lines: linesOf(event),
    assistant: params?.runtime === "acp" ? cut(params.agentId) : undefined,
    failed: Boolean(error) || ["failed", "declined"].includes(result?.status),
  };
  if (call.tool !== "exec") return call;
  const command = commandOf(params) ?? "";
  const exit_code = exitCodeOf(event, provider);
  const session = result?.details?.status === "running" ? result.details.sessionId : undefined;
  // OpenClaw's own results have details, and a command of its own that ran has one of these.
  const ran = result?.details ? Boolean(session || result.details.timedOut) : !call.failed;
  // Of a command that is cut, the rest could hide a failure.
  const whole = command.length <= MOST_CHARACTERS ? cut(command) : "";
  const committed = /\bcommit\b/.test(command) && NEW_COMMIT.test(textOf(result));
  return { ...call, command: whole, exit_code, session, ran, committed };
}

/** The slow commands whose end a call of the tool `process` shows. A stopped one has no code. */
export function endedIn({ toolName, result }) {
  const details = toolName === "process" ? result?.details : undefined;
  return (details?.sessions ?? [details ?? {}])
    .filter((x) => x.sessionId && (Number.isInteger(x.exitCode) || x.exitReason))
    .map((x) => [x.sessionId, x.exitReason && x.exitReason !== "exit" ? undefined : x.exitCode]);
}

function linesOf(event) {
  const params = event.params ?? {};
  if (toolOf(event) === "apply_patch") {
    const patch = params.changes?.map?.((x) => x.diff).join("\n") ?? params.input ?? params.patch ?? params.command;
    return String(patch).match(/^[+-](?![+-]{2} )/gm)?.length ?? 0;
  }
  const texts = ["content", "oldText", "newText", "old_string", "new_string"];
  const longest = (edit) => Math.max(...texts.map((key) => edit?.[key]?.split?.("\n").length ?? 0));
  return (Array.isArray(params.edits) ? params.edits : [params]).reduce((sum, x) => sum + longest(x), 0);
}

function commandOf(params) {
  const command = params?.command ?? params?.cmd;
  if (!Array.isArray(command)) return typeof command === "string" ? command : undefined;
  return command.map((x) => (/^[\w./=-]+$/.test(x) ? x : JSON.stringify(x))).join(" ");
}

function textOf(result) {
  if (typeof result === "string") return result;
  if (Array.isArray(result)) return result.map((part) => part?.text ?? "").join("\n");
  return result ? textOf(result.content ?? result.output ?? result.stdout) : "";
}

function exitCodeOf({ params, result, error, durationMs }, provider) {
  const given = result?.details?.exitCode ?? result?.exitCode ?? result?.exit_code;
  if (Number.isInteger(given)) return given;
  if (result?.details || result?.status) return undefined;
  // Claude CLI reports an error for any code but 0. Codex's relay reports none, and no duration.
  if (!error && (provider === "claude-cli" || durationMs !== undefined)) {
    const goesOn = params?.run_in_background || /^Command .*background/.test(textOf(result));
    return goesOn ? undefined : 0;
  }
  const heading = `${error ?? ""}\n${textOf(result)}`.split("\nOutput:")[0].slice(0, 300);
  const code = EXIT_CODE.exec(heading);
  return code ? Number(code[1]) : undefined;
}

function patched(event) {
  if (toolOf(event) !== "apply_patch") return [];
  const { changes, input, patch, command } = event.params ?? {};
  const file = (path, action) => ({ path, added: action === "add", deleted: action === "delete" });
  if (Array.isArray(changes)) {
    return changes.map(({ path, kind }) => file(path, kind?.type ?? kind));
  }
  const lines = String(input ?? patch ?? command ?? "").matchAll(PATCHED_FILE);
  return [...lines].map(([, action, path]) => file(path, action.toLowerCase()));
}
