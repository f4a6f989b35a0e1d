// The job itself. It imports nothing, since Temporal bundles it into a sandbox.

export async function steps(text, step) {
  const count = Number(text.split(" ")[1] ?? 0);
  for (let number = 0; number < count; number++) await step(`step ${number}`);
  return text;
}
