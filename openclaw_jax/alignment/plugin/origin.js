// Who a turn comes from, and which folder it works in. OpenClaw tells a prompt's hook neither.
import { homedir } from "node:os";
import { resolve } from "node:path";

// For each conversation, OpenClaw's verdict on its latest sender. It gives that only to tools, which
// it sets up before the prompt.
const senders = (globalThis[Symbol.for("openclaw-jax.senders")] ??= new Map());
const MOST_SENDERS = 1000;

const keyOf = (ctx) => ctx.sessionKey ?? ctx.sessionId;
export const settingsOf = (api) => api.runtime.config?.current?.() ?? api.config ?? {};

/** Keep what a tool's context says about the sender. */
export function noteSender(ctx) {
  senders.delete(keyOf(ctx));
  senders.set(keyOf(ctx), { id: ctx.requesterSenderId, isOwner: ctx.senderIsOwner });
  if (senders.size > MOST_SENDERS) senders.delete(senders.keys().next().value);
}

/** Whether a person wrote a turn's message, and not a timer, a subagent or another session. */
export function isFromAPerson(ctx) {
  const origin = ctx.inputProvenance?.kind ?? "external_user";
  const delegated = ctx.sessionKey?.includes(":subagent:");
  return origin === "external_user" && !delegated && ["user", "manual"].includes(ctx.trigger ?? "user");
}

/** Whether that person is the one whom the profile describes: the owner of this OpenClaw. */
export async function isFromTheOwner(api, ctx) {
  const seen = senders.get(keyOf(ctx));
  if (seen?.isOwner !== undefined && (seen.id ?? "") === (ctx.senderId ?? "")) return seen.isOwner;
  // A policy has left out all of this plugin's tools, so we apply OpenClaw's rule ourselves.
  const channel = ctx.channel ?? ctx.messageProvider;
  if (!channel && !ctx.senderId) return true; // a command in the owner's terminal
  if (channel === "webchat") {
    const sdk = await import("openclaw/plugin-sdk/plugin-runtime").catch(() => ({}));
    const client = sdk.getPluginRuntimeGatewayRequestScope?.()?.client;
    return client?.connect?.scopes?.includes("operator.admin") === true;
  }
  const owners = (settingsOf(api).commands?.ownerAllowFrom ?? []).map(String);
  return Boolean(ctx.senderId) && [ctx.senderId, `${channel}:${ctx.senderId}`].some((x) => owners.includes(x));
}

/** The conversation's working folder, else the agent's, else the default, else the workspace. */
export function folderOf(api, ctx) {
  const { agents } = settingsOf(api);
  const agentId = ctx.agentId ?? /^agent:([^:]+):/.exec(ctx.sessionKey ?? "")?.[1];
  const entries = Object.entries(agents?.entries ?? {}).map(([id, entry]) => ({ ...entry, id }));
  const agent = [...entries, ...(agents?.list ?? [])].find((x) => x.id?.toLowerCase() === agentId);
  const { sessionKey } = ctx;
  const session = sessionKey && api.runtime.agent?.session?.getSessionEntry({ agentId, sessionKey });
  const cwd = [session?.spawnedCwd, agent?.cwd, agents?.defaults?.cwd].find((x) => x?.trim());
  if (!cwd) return ctx.workspaceDir;
  const expanded = (path, home) => path.trim().replace(/^~(?=$|[/\\])/, () => home);
  return resolve(expanded(cwd, expanded(process.env.OPENCLAW_HOME || "~", homedir())));
}
