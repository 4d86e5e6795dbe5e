// A server on the TypeScript SDK, with sessions and event streams: node session_server.mjs PORT
// Prints its port.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { EmptyResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";

const sessions = new Map();
const notes = [];

async function newSession() {
  const server = new McpServer({ name: "notes", version: "1" }, { capabilities: { logging: {} } });
  server.registerTool("add_note", { inputSchema: { text: z.string() } }, async ({ text }, call) => {
    const params = { level: "info", data: "adding a note" };
    await call.sendNotification({ method: "notifications/message", params });
    await call.sendRequest({ method: "ping" }, EmptyResultSchema);
    notes.push(text);
    return { content: [{ type: "text", text: JSON.stringify({ notes, session: call.sessionId }) }] };
  });
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
    onsessionclosed: (id) => sessions.delete(id),
  });
  await server.connect(transport);
  return transport;
}

const listener = createServer(async (request, response) => {
  const id = request.headers["mcp-session-id"];
  const transport = id ? sessions.get(id) : await newSession();
  if (transport) await transport.handleRequest(request, response);
  else response.writeHead(404).end();
});
listener.listen(Number(process.argv[2]), "127.0.0.1", () => console.log(listener.address().port));
