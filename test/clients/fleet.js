// Shows what E2B's SDK makes of a pod that cannot be reached, and of one that has died. The first argument is the
// package to import. The SDK's variables lead to one pod, and VICTIM to another. A request to FAULTS causes a fault.
import assert from "node:assert/strict";
import { test } from "node:test";

const e2b = await import(process.argv[2]);
const { Sandbox } = e2b;
for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "VICTIM", "FAULTS"]) {
  // Without the first two the SDK would call E2B's own service.
  assert.match(process.env[name] ?? "", /^http:\/\/127\.0\.0\.1:/, name);
}

const cause = (fault) => fetch(`${process.env.FAULTS}/${fault}`);
const survivor = await Sandbox.create();
const victim = await Sandbox.create({ apiUrl: process.env.VICTIM });

test("a sandbox whose pod cannot be reached is not called gone", async () => {
  await cause("break-dns");
  const isPassing = (error) =>
    !(error instanceof e2b.NotFoundError || error instanceof e2b.TimeoutError) && /try again/.test(error.message);
  await assert.rejects(victim.isRunning(), isPassing);
  await assert.rejects(victim.commands.run("true"), isPassing);
  await assert.rejects(victim.files.list("."), isPassing);
  await assert.rejects(victim.files.write("a", "text"), isPassing);
  await cause("mend-dns");
  assert.equal((await victim.commands.run("echo back")).stdout, "back\n");
});

test("a sandbox whose pod has died is gone, and the others go on", async () => {
  const sleeping = await victim.commands.run("sleep 60", { background: true });
  const ended = assert.rejects(sleeping.wait());
  await cause("kill");
  await ended;
  assert.equal(await victim.isRunning(), false);
  await assert.rejects(victim.commands.run("true"), /not running/);
  await assert.rejects(Sandbox.connect(victim.sandboxId), e2b.NotFoundError);
  assert.equal(await Sandbox.kill(victim.sandboxId), false);

  const listed = (await Sandbox.list().nextItems()).map((info) => info.sandboxId);
  assert.deepEqual([listed.includes(survivor.sandboxId), listed.includes(victim.sandboxId)], [true, false]);
  assert.equal((await survivor.commands.run("echo on")).stdout, "on\n");
});
