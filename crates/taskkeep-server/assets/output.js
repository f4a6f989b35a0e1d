// What an artifact holds, and what each turn added to it.

/** How PDF, PNG, JPEG, GIF and ZIP files start, in base64. */
const SIGNATURE = /^(JVBERi|iVBORw|\/9j\/|R0lGOD|UEsDB)/;

const kindOf = (part) => ["text", "raw", "url", "data"].find((kind) => kind in part);

/** One text, file, link or value: a part, with the later parts that continue it. */
export function item(part) {
  const { filename, mediaType } = part;
  const kind = kindOf(part);
  const first = kind === "data" ? JSON.stringify(part.data, null, 2) : part[kind];
  return { kind, filename, mediaType, pieces: [first] };
}

/** Equal for items that may be one. */
const labelOf = ({ kind, filename, mediaType }) => JSON.stringify([kind, filename, mediaType]);

export class Output {
  items = [];
  /** Changes with each write. */
  revision = 0;
  /** For each part, whether it continued the one before. */
  #seams = [];
  /** Those of the content that the last replacement removed. A retry puts that back in one chunk. */
  #formerSeams = [];

  /** With `isCopy`, the chunk has the parts of many, which another task wrote. */
  write({ artifact, append, lastChunk }, isCopy) {
    if (!append) {
      [this.items, this.#formerSeams, this.#seams] = [[], this.#seams, []];
      [this.name, this.description, this.isWhole] = [];
    }
    this.name = artifact.name || this.name || artifact.artifactId;
    this.description = artifact.description || this.description;
    this.isAbandoned = !append && Boolean(artifact.metadata?.abandoned) && !artifact.parts[0].text;
    (artifact.parts ?? []).forEach((part, position) => {
      this.#add(item(part), position === 0 ? !this.isWhole : isCopy && !lastChunk);
    });
    this.isWhole = lastChunk;
    this.revision++;
  }

  /** Loose text is always one text. A file goes on only at the start of a later chunk. */
  #add(next, mayContinueAFile) {
    const [last, [piece]] = [this.items.at(-1), next.pieces];
    const former = this.#formerSeams[this.#seams.length];
    const isLoose = (it) => it.kind === "text" && !it.filename;
    const continuesFile = () =>
      ["text", "raw"].includes(next.kind) &&
      labelOf(last) === labelOf(next) &&
      (former?.piece === piece ? former.continues : mayContinueAFile && !SIGNATURE.test(piece));
    const continues = Boolean(last) && ((isLoose(last) && isLoose(next)) || continuesFile());
    this.#seams.push({ piece, continues });
    if (continues) last.pieces.push(piece);
    else this.items.push(next);
  }

  /** A copy that later writes leave as it is. */
  snapshot() {
    const items = this.items.map((each) => ({ ...each, pieces: [...each.pieces] }));
    return { ...this, items };
  }
}

/** What `items` has beyond `earlier`. If it has replaced that, it is all of it. */
export function beyond(items, earlier = []) {
  const rest = [];
  for (const [at, each] of items.entries()) {
    const before = earlier[at];
    if (!before) {
      rest.push(each);
      continue;
    }
    const [now, then] = [each.pieces.join(""), before.pieces.join("")];
    if (labelOf(each) !== labelOf(before) || !now.startsWith(then)) return items;
    if (now === then) continue;
    const isLoose = each.kind === "text" && !each.filename;
    rest.push(isLoose ? { ...each, pieces: [now.slice(then.length)] } : each);
  }
  return rest;
}
