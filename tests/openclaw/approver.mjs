// Stands for the person at OpenClaw's interface: sends a message, and answers each approval.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [openclaw, url, token, session, message, options] = process.argv.slice(2);
const { decision, cwd, guest } = JSON.parse(options);
const sdk = createRequire(openclaw).resolve("openclaw/plugin-sdk/gateway-runtime");
const { GatewayClient } = await import(pathToFileURL(sdk));

const runId = crypto.randomUUID();
const client = new GatewayClient({
  url,
  token,
  caps: ["approvals"],
  scopes: guest ? ["operator.read", "operator.write"] : ["operator.admin", "operator.approvals"],
  onConnectError(error) {
    throw error;
  },
  async onHelloOk() {
    if (cwd) await client.request("sessions.create", { key: session, cwd });
    await client.request("chat.send", { sessionKey: session, message, idempotencyKey: runId });
  },
  onEvent({ event, payload }) {
    if (event === "plugin.approval.requested") {
      console.log(`asked: ${payload.request.description}`);
      client.request("plugin.approval.resolve", { id: payload.id, decision });
    }
    if (event === "chat" && payload.runId === runId && ["final", "error", "aborted"].includes(payload.state)) {
      process.exit(payload.state === "final" ? 0 : 1);
    }
  },
});
client.start();
