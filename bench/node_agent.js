// The benchmark's agent on taskkeep's TypeScript package, whose path is its argument.

const { run } = await import(process.argv[2]);

run(async (turn) => {
  const [work, count] = turn.text.split(" ");
  if (work === "chunks") {
    for (let chunk = 0; chunk < count; chunk++) await turn.write(String(chunk).padStart(20, "0"));
    return turn.complete();
  }
  if (work === "steps") {
    for (let step = 0; step < count; step++) await turn.step(`step ${step}`, () => "x".repeat(1000));
  }
  await turn.artifact("echo", turn.text);
  return turn.complete();
});
