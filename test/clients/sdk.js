// Drives cordon with the official TypeScript SDK. ../clients_test.go supplies the
// temporary home and workspace, and the token in CLIENT_TOKEN.
//
//   node sdk.js stdio PROGRAM ARGUMENT...
//   node sdk.js http URL
import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [mode, target, ...targetArgs] = process.argv.slice(2);
const { CLIENT_TOKEN: goodToken, ...env } = process.env;
assert.ok(["stdio", "http"].includes(mode) && goodToken && env.CORDON_STATE_DIR, "start this through test/clients/run");

function transport(token) {
  if (mode === "http") {
    return new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers: { Authorization: `Bearer ${token}` } } });
  }
  return new StdioClientTransport({ command: target, args: targetArgs, env: { ...env, CORDON_TOKEN: token } });
}

// The client can elicit only if it is given something to answer with.
async function withClient({ token = goodToken, answer }, use) {
  const client = new Client({ name: "cordon-test", version: "1" }, { capabilities: answer ? { elicitation: { form: {} } } : {} });
  if (answer) {
    client.setRequestHandler(ElicitRequestSchema, (request) => answer(request.params));
  }
  // The SDK reports a message that it cannot parse only here.
  const errors = [];
  client.onerror = (error) => errors.push(error);
  try {
    await client.connect(transport(token));
    // It validates a result only against a schema that it has listed.
    const { tools } = await client.listTools();
    await use(client, tools);
    assert.deepEqual(errors, []);
  } finally {
    await client.close();
  }
}

async function step(name, run) {
  await run();
  console.log(`ok: ${name}`);
}

// Each tool has its arguments and what its result must show. Each file tool needs the one before it to have run.
const calls = {
  run_bash: [{ command: "cat; exit 3", stdin: "héllo" }, /"exit_code":3,.*"stdout":"héllo"/],
  shell_exec: [{ command: "echo", args: ["a  b"] }, /"stdout":"a {2}b\\n"/],
  check_command: [{ command: "git push --force" }, /GIT\./],
  list_jobs: [{}, /"status":"running"/],
  job_input: [{ job_id: "", text: "typed\n" }, /"bytes_written":6/],
  job_output: [{ job_id: "", wait: 30 }, /"output":"typed\\n"/],
  job_kill: [{ job_id: "" }, /"signal":"SIGTERM"/],
  write_file: [{ path: "notes/a.txt", content: "two\n" }, /"bytes_written":4/],
  edit_file: [{ path: "notes/a.txt", old_text: "two", new_text: "one" }, /"replacements":1/],
  read_file: [{ path: "notes/a.txt" }, /1\. one/],
  list_workspace: [{}, /notes\/a\.txt/],
  list_directories: [{}, /"session_approved_directories":\[\]/],
  approve_directory: [{ directory: process.cwd() }, /"success":true/],
  approve_host: [{ host: "allowed.test" }, /"approval_id"/],
  vet_command: [{ command: "ls" }, /"verdict":"clean"/],
  vet_command_chain: [{ command: "ls && git push --force" }, /GIT\./],
  list_detection_rules: [{}, /GIT\.RESET_HARD/],
  execute_command: [{ command: "echo two" }, /"success":true,"output":"two\\n"/],
  execute_read_command: [{ command: "cat notes/a.txt" }, /"success":true,"output":"one\\n"/],
  approve_command_type: [{ command_type: "write" }, /"success":true/],
  list_available_commands: [{}, /blocked/],
  get_command_help: [{}, /example/],
  get_configuration: [{}, /security/],
  list_changes: [{}, /"state":"staged"/],
  diff_changes: [{}, /\+one/],
  apply_changes: [{}, /"applied":\{"added":[1-9]/],
  discard_changes: [{ changes_id: "" }, /"changes_id"/],
};

await step("every tool's result fits its schema", () =>
  withClient({}, async (client, tools) => {
    assert.deepEqual(tools.map((tool) => tool.name).sort(), Object.keys(calls).sort());
    for (const tool of tools) {
      assert.ok(tool.outputSchema, `${tool.name} has no output schema`);
    }
    const { job_id } = (await client.callTool({ name: "run_bash", arguments: { command: "cat", background: true } })).structuredContent;
    const changes_id = (await client.callTool({ name: "list_changes", arguments: {} })).structuredContent.changes.at(-1).changes_id;
    for (const [name, [args, want]] of Object.entries(calls)) {
      const ids = Object.entries({ job_id, changes_id }).filter(([key]) => key in args);
      const result = await client.callTool({ name, arguments: { ...args, ...Object.fromEntries(ids) } });
      assert.ok(!result.isError, `${name}: ${JSON.stringify(result)}`);
      assert.match(JSON.stringify(result.structuredContent), want);
    }
  }),
);

await step("variables and the directory carry over with keep_state", () =>
  withClient({}, async (client) => {
    const run = (args) => client.callTool({ name: "run_bash", arguments: { keep_state: true, ...args } });
    await run({ command: "cd /tmp", env: { A: "kept" } });
    assert.equal((await run({ command: "echo $PWD $A" })).structuredContent.stdout, "/tmp kept\n");
  }),
);

await step("an image is returned as one", () =>
  withClient({}, async (client) => {
    // The start of a WebP file is enough to tell its type.
    const image = Buffer.from("RIFF\x10\0\0\0WEBPVP8 ");
    writeFileSync("picture", image);
    const { content } = await client.callTool({ name: "read_file", arguments: { path: "picture" } });
    assert.deepEqual(content, [{ type: "image", mimeType: "image/webp", data: image.toString("base64") }]);
  }),
);

await step("every resource and prompt can be fetched", () =>
  withClient({}, async (client) => {
    const { resources } = await client.listResources();
    const { prompts } = await client.listPrompts();
    assert.ok(resources.length > 0 && prompts.length > 0);
    for (const { uri } of resources) {
      assert.ok(JSON.parse((await client.readResource({ uri })).contents[0].text).verdict, uri);
    }
    for (const { name } of prompts) {
      assert.match((await client.getPrompt({ name })).messages[0].content.text, /vet_command/);
    }
  }),
);

// The workspace is no repository, so the push fails, and the mark shows whether the script ran.
async function push(client, mark) {
  const result = await client.callTool({ name: "run_bash", arguments: { command: `echo ran >> ${mark}; git push --force` } });
  return { ...result.structuredContent, isError: Boolean(result.isError), marks: existsSync(mark) ? readFileSync(mark, "utf8") : "" };
}

await step("a client that cannot elicit is refused", () =>
  withClient({}, async (client) => {
    const result = await push(client, "unasked");
    assert.deepEqual([result.isError, result.status, result.marks], [true, "approval_required", ""]);
    assert.ok(result.approval_id);
  }),
);

await step("an approval runs a command once, and a decline not at all", () => {
  const questions = [];
  const answers = [{ action: "accept", content: { approve: true } }, { action: "decline" }, { action: "decline" }];
  const answer = (question) => answers[questions.push(question) - 1];
  return withClient({ answer }, async (client) => {
    const approved = await push(client, "approved");
    assert.deepEqual([approved.isError, approved.marks, questions.length], [false, "ran\n", 1]);
    assert.match(questions[0].message, /git push --force/);
    assert.equal(questions[0].requestedSchema.properties.approve.type, "boolean");

    const declined = await push(client, "declined");
    assert.deepEqual([declined.isError, declined.marks, questions.length], [true, "", 2]);

    const repeated = await push(client, "approved");
    assert.deepEqual([repeated.isError, repeated.marks, questions.length], [true, "ran\n", 3]);
  });
});

await step("a bad token is refused", async () => {
  const token = goodToken.slice(0, -1) + (goodToken.endsWith("A") ? "B" : "A");
  const attempt = withClient({ token }, async (client) => {
    const result = await client.callTool({ name: "run_bash", arguments: { command: "echo ran > intruder" } });
    assert.deepEqual([result.isError, result.structuredContent.error?.code], [true, 101]);
  });
  // HTTP turns the client away before any tool is called.
  await (mode === "http" ? assert.rejects(attempt, { code: 401, message: /"code":101/ }) : attempt);
  assert.ok(!existsSync("intruder"));
});
