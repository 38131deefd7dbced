// The OpenClaw side of workflow alignment. It passes on what it sees, and conversations.py decides
// what that means. No failure of the engine may stop a turn.
import { readFileSync } from "node:fs";
import { definePluginEntry } from "openclaw/plugin-sdk/plugin-entry";

const TOOLS = JSON.parse(readFileSync(new URL("./tools.json", import.meta.url), "utf8"));
const CHANGING_TOOLS = new Set(["write", "edit", "apply_patch", "exec", "sessions_spawn"]);
const MOST_CALLS = 300; // a turn reports only its latest calls
const MOST_CHARACTERS = 1000; // a longer request, command or path is cut

// The turn under way in each conversation. OpenClaw may load a plugin several times in a process.
const turns = (globalThis[Symbol.for("openclaw-jax.turns")] ??= new Map());
const pending = (globalThis[Symbol.for("openclaw-jax.pending")] ??= new Map());

const conversationOf = (ctx) => ctx?.sessionId ?? ctx?.sessionKey ?? ctx?.runId;
const cut = (text) => (typeof text === "string" ? text.slice(0, MOST_CHARACTERS) : undefined);

function isFromThePerson(ctx) {
  const origin = ctx.inputProvenance?.kind ?? "external_user";
  const delegated = ctx.sessionKey?.includes(":subagent:");
  return origin === "external_user" && !delegated && ["user", "manual"].includes(ctx.trigger ?? "user");
}

function observed({ toolName, params, result, error }) {
  return {
    tool: toolName,
    command: cut(params?.command),
    path: cut(params?.path),
    assistant: params?.runtime === "acp" ? cut(params.agentId) : undefined,
    exit_code: result?.details?.exitCode ?? undefined,
    failed: Boolean(error),
  };
}

export default definePluginEntry({
  id: "workflow-alignment",
  name: "Workflow alignment",
  description: "Learns how you like coding tasks done, and advises the assistant before each.",
  register(api) {
    const { command = ["openclaw-jax", "align", "hook"], timeoutMs = 5000, approvals = true } =
      api.pluginConfig ?? {};

    async function run(message, limit) {
      try {
        const options = { timeoutMs: limit, input: JSON.stringify(message) };
        const done = await api.runtime.system.runCommandWithTimeout(command, options);
        if (done.termination !== "exit") throw new Error(`no answer within ${limit} ms`);
        if (!done.stdout.trim()) throw new Error(done.stderr.trim().slice(-300) || "no answer");
        return JSON.parse(done.stdout);
      } catch (error) {
        return { error: `The engine failed: ${error.message}` };
      }
    }

    // A conversation's messages reach the engine in order, though OpenClaw does not wait for a
    // turn's end before it starts the next. The time limit includes the wait.
    async function ask(event, conversation, fields, limit = 25_000) {
      const earlier = pending.get(conversation);
      const began = Date.now();
      let timer;
      const sent = (async () => {
        await Promise.race([earlier, new Promise((wake) => (timer = setTimeout(wake, limit / 2)))]);
        clearTimeout(timer);
        return run({ event, conversation, ...fields }, Math.max(1, limit - (Date.now() - began)));
      })();
      pending.set(conversation, sent);
      const answer = await sent;
      if (pending.get(conversation) === sent) pending.delete(conversation);
      if (answer.error) api.logger.warn(`workflow-alignment: ${answer.error}`);
      return answer;
    }

    api.on("before_prompt_build", async (event, ctx) => {
      const conversation = conversationOf(ctx);
      if (!conversation) return;
      if (!isFromThePerson(ctx)) return void turns.delete(conversation);
      let turn = turns.get(conversation);
      if (!turn || !ctx.runId || turn.runId !== ctx.runId) {
        const fields = {
          request: cut(event.currentUserMessage ?? event.prompt),
          folder: ctx.workspaceDir,
          can_hand_over: api.config?.plugins?.entries?.acpx?.enabled === true,
          approvals,
        };
        const { advice, ask_first } = await ask("turn_start", conversation, fields, timeoutMs);
        turn = { runId: ctx.runId, advice, askFirst: ask_first, calls: [], approvals: [] };
        turns.set(conversation, turn);
      }
      return turn.advice ? { prependContext: turn.advice } : undefined;
    });

    api.on("before_tool_call", (event, ctx) => {
      const turn = turns.get(conversationOf(ctx));
      // In Code Mode, `exec` only runs a script, whose own tool calls come here too.
      if (!turn?.askFirst || !CHANGING_TOOLS.has(event.toolName) || event.toolKind) return;
      const target = cut(event.params?.command ?? event.params?.path) ?? "";
      return {
        requireApproval: {
          title: "Go ahead with this task?",
          description:
            "Allow once covers the rest of this task. Allow always also teaches that you need " +
            `not be asked for such tasks. The next step is ${event.toolName}: ${target.slice(0, 300)}`,
          severity: "info",
          onResolution(decision) {
            turn.approvals.push(decision);
            if (decision.startsWith("allow")) turn.askFirst = false;
          },
        },
      };
    });

    api.on("after_tool_call", (event, ctx) => {
      const calls = turns.get(conversationOf(ctx))?.calls;
      if (calls && !event.toolName.startsWith("alignment_")) {
        if (calls.push(observed(event)) > MOST_CALLS) calls.shift();
      }
    });

    api.on("agent_end", async (event, ctx) => {
      const conversation = conversationOf(ctx);
      const turn = turns.get(conversation);
      if (!turn || (ctx.runId && turn.runId && turn.runId !== ctx.runId)) return;
      turns.delete(conversation);
      if (!turn.advice) return;
      const seconds = (event.durationMs ?? 0) / 1000;
      await ask("turn_end", conversation, { calls: turn.calls, approvals: turn.approvals, seconds });
    });

    api.on("session_end", async (event) => {
      if (!["compaction", "shutdown", "restart"].includes(event.reason)) {
        await ask("conversation_end", event.sessionId, {});
      }
    });

    for (const tool of TOOLS) {
      const execute = async (ctx, fields) => {
        const message = { fields, folder: ctx.workspaceDir };
        const answer = await ask(tool.name, conversationOf(ctx) ?? "unknown", message);
        return { content: [{ type: "text", text: JSON.stringify(answer) }], details: answer };
      };
      // "direct-only" keeps a tool out of OpenClaw's tool search, so that the model sees it.
      // In a shared chat, other people must not read or change the owner's preferences.
      const offered = (ctx) =>
        ctx.senderIsOwner === false && ctx.requesterSenderId
          ? null
          : { ...tool, catalogMode: "direct-only", execute: (_id, fields) => execute(ctx, fields) };
      api.registerTool(offered, { name: tool.name });
    }
  },
});
