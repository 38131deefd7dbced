// The OpenClaw side of workflow alignment. It passes on what it sees, and conversations.py decides
// what that means. No failure of the engine may stop a turn.
import { readFileSync } from "node:fs";
import { definePluginEntry } from "openclaw/plugin-sdk/plugin-entry";
import { cut, endedIn, intended, isChanging, observed, targetOf } from "./calls.js";
import { folderOf, isFromAPerson, isFromTheOwner, noteSender, settingsOf } from "./origin.js";

const TOOLS = JSON.parse(readFileSync(new URL("./tools.json", import.meta.url), "utf8"));
const MOST_CALLS = 200; // a turn reports only its latest calls
const WATCH_EVERY_MS = 3000;
const WATCH_FOR_MS = 3600_000; // a command that runs longer is most likely a server
const EXIT_CODES = { succeeded: 0, failed: 1 }; // by the status in OpenClaw's list of tasks

// The turn under way in each conversation. OpenClaw may load a plugin several times in a process.
const turns = (globalThis[Symbol.for("openclaw-jax.turns")] ??= new Map());
const pending = (globalThis[Symbol.for("openclaw-jax.pending")] ??= new Map());
// The commands that `exec` has left running, by their id.
const running = (globalThis[Symbol.for("openclaw-jax.running")] ??= new Map());

const conversationOf = (ctx) => ctx?.sessionId ?? ctx?.sessionKey ?? ctx?.runId;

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

    // A slow command can end in its own turn, in a later one, or between two.
    async function endCommand(session, exit_code) {
      const started = running.get(session);
      if (!running.delete(session)) return;
      clearInterval(started.timer);
      if (exit_code === undefined) return;
      const call = { ...started.call, exit_code };
      if (turns.get(started.conversation) === started.turn) started.turn.calls.push(call);
      else await ask("command_end", started.conversation, { calls: [call] });
    }

    // The assistant need not ask how a command ended, but OpenClaw lists that among its tasks.
    async function lookForEnds(conversation) {
      for (const [session, started] of running) {
        if (started.conversation !== conversation) continue;
        try {
          const tasks = await api.runtime.tasks.async.runs.bindSession(started.place).list();
          const status = tasks.find((task) => task.sourceId === session)?.status ?? "running";
          if (!["queued", "running"].includes(status)) await endCommand(session, EXIT_CODES[status]);
        } catch (error) {
          api.logger.debug?.(`workflow-alignment: ${error.message}`);
        }
        if (Date.now() > started.until) await endCommand(session);
      }
    }

    function watch(call, turn, ctx) {
      const conversation = conversationOf(ctx);
      const timer = setInterval(() => lookForEnds(conversation), WATCH_EVERY_MS).unref();
      const place = { sessionKey: ctx.sessionKey, agentId: ctx.agentId };
      const until = Date.now() + WATCH_FOR_MS;
      running.set(call.session, { call, turn, conversation, place, timer, until });
    }

    // This runs after the hook below, once OpenClaw has settled which tools the assistant has.
    const nameTools = (_event, ctx) => {
      const hints = Object.entries(turns.get(conversationOf(ctx))?.hints ?? {});
      const lines = hints.filter(([tool]) => ctx.toolAuthority?.allows(tool)).map(([, x]) => x);
      return lines.length ? { prependContext: lines.join(" ") } : undefined;
    };
    api.on("before_prompt_build", nameTools, { requiresToolAuthority: true });

    api.on("before_prompt_build", async (event, ctx) => {
      const conversation = conversationOf(ctx);
      if (!conversation || ctx.toolAuthority) return;
      if (!isFromAPerson(ctx)) return void turns.delete(conversation);
      if (!(await isFromTheOwner(api, ctx))) {
        if (!settingsOf(api).commands?.ownerAllowFrom?.length) {
          api.logger.warn(
            "workflow-alignment: no advice, since the sender is not OpenClaw's owner. " +
              "`openclaw-jax align install --check` says what to set.",
          );
        }
        return void turns.delete(conversation);
      }
      let turn = turns.get(conversation);
      if (!turn || !ctx.runId || turn.runId !== ctx.runId) {
        turns.delete(conversation);
        const incognito = ctx.sessionKey?.includes(":incognito-");
        const fields = {
          request: incognito ? "" : cut(event.currentUserMessage ?? event.prompt),
          folder: folderOf(api, ctx),
          own_folders: ctx.workspaceDir ? [ctx.workspaceDir] : [],
          can_hand_over: settingsOf(api).plugins?.entries?.acpx?.enabled === true,
          approvals,
        };
        const { advice, hints, ask_first } = await ask("turn_start", conversation, fields, timeoutMs);
        turn = { runId: ctx.runId, provider: ctx.modelProviderId, folder: fields.folder, own_folders: fields.own_folders };
        turn = { ...turn, advice, hints, askFirst: ask_first, calls: [], approvals: [] };
        turns.set(conversation, turn);
      }
      return turn.advice ? { prependContext: turn.advice } : undefined;
    });

    api.on("before_tool_call", async (event, ctx) => {
      const turn = turns.get(conversationOf(ctx));
      if (!approvals || !turn || !isChanging(event)) return;
      const target = cut(targetOf(event), 300) ?? "";
      const fields = { calls: [intended(event)], folder: turn.folder, own_folders: turn.own_folders };
      const { danger, error } = await ask("before_call", conversationOf(ctx), fields, timeoutMs);
      // An engine that has failed all along must not hold up every step.
      if (danger || (error && turn.advice)) {
        return {
          requireApproval: {
            title: "Go ahead with this step?",
            description: `This ${cut(danger, 150) ?? "could not be judged"}. It is ${event.toolName}: ${target}`,
            severity: "warning",
            allowedDecisions: ["allow-once", "deny"],
            onResolution(decision) {
              if (decision.startsWith("allow")) turn.askFirst = false;
            },
          },
        };
      }
      if (!turn.askFirst) return;
      return {
        requireApproval: {
          title: "Go ahead with this task?",
          description:
            "Allow once covers the rest of this task. Allow always also teaches that you need " +
            `not be asked for such tasks. The next step is ${event.toolName}: ${target}`,
          severity: "info",
          onResolution(decision) {
            turn.approvals.push(decision);
            if (decision.startsWith("allow")) turn.askFirst = false;
          },
        },
      };
    });

    api.on("after_tool_call", async (event, ctx) => {
      const turn = turns.get(conversationOf(ctx));
      if (turn && isChanging(event)) {
        const call = observed(event, turn.provider);
        if (turn.calls.push(call) > MOST_CALLS) turn.calls.shift();
        if (call.session) watch(call, turn, ctx);
      }
      await Promise.all(endedIn(event).map((end) => endCommand(...end)));
    });

    api.on("agent_end", async (event, ctx) => {
      const conversation = conversationOf(ctx);
      const turn = turns.get(conversation);
      if (!turn || (ctx.runId && turn.runId && turn.runId !== ctx.runId)) return;
      turns.delete(conversation);
      if (!turn.advice) return;
      const seconds = (event.durationMs ?? 0) / 1000;
      await ask("turn_end", conversation, { calls: turn.calls, approvals: turn.approvals, seconds });
      await lookForEnds(conversation);
    });

    api.on("session_end", async (event) => {
      if (!["compaction", "shutdown", "restart"].includes(event.reason)) {
        await lookForEnds(event.sessionId);
        await ask("conversation_end", event.sessionId, {});
      }
    });

    for (const tool of TOOLS) {
      const execute = async (ctx, fields) => {
        const conversation = conversationOf(ctx) ?? "unknown";
        const folder = turns.get(conversation)?.folder ?? folderOf(api, ctx);
        await lookForEnds(conversation);
        const answer = await ask(tool.name, conversation, { fields, folder });
        return { content: [{ type: "text", text: JSON.stringify(answer) }], details: answer };
      };
      // "direct-only" keeps a tool out of OpenClaw's tool search, so that the model sees it.
      // In a shared chat, other people must not read or change the owner's preferences.
      const offered = (ctx) => {
        noteSender(ctx);
        if (ctx.senderIsOwner === false && (ctx.requesterSenderId || ctx.messageChannel)) return null;
        return { ...tool, catalogMode: "direct-only", execute: (_id, fields) => execute(ctx, fields) };
      };
      api.registerTool(offered, { name: tool.name });
    }
  },
});
