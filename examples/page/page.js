// Follows one run, straight from Baton. What agents write is only ever set as text.

/**
 * @typedef {{ baton_file: string, name: string, size: number }} StoredFile
 * @typedef {{ output?: unknown, output_text?: string, summary?: string, failure?: { code?: string } }} Result
 * @typedef {{ text?: string, starts_text?: boolean, note?: string, result?: Result }} Content
 * @typedef {{ handoff_id: string, parent_id?: string, agent?: string, state: string, content?: Content }} TreeEvent
 */

const FINAL_STATES = ["completed", "partial", "failed", "canceled"];
const RETRY_MS = 3000;

// A browser keeps the fragment to itself, so the token reaches neither this page's host nor a Referer.
const settings = new URLSearchParams(location.hash.slice(1));
const server = settings.get("server") ?? "http://127.0.0.1:7471";
const topId = settings.get("id");
const token = settings.get("token");

/** @type {Map<string, HTMLElement>} */
const blocks = new Map();
let cursor = "";

/** @type {(path: string, parameters: Record<string, string>) => string} */
const urlOf = (path, parameters) => `${server}/v1/${path}?${new URLSearchParams({ token, ...parameters })}`;

const treeUrl = () => urlOf(`handoff/${encodeURIComponent(topId)}/tree`, { after: cursor });

const hasEnded = () => blocks.size > 0 && [...blocks.values()].every((block) => FINAL_STATES.includes(block.dataset.state));

/** @type {(scope: ParentNode, selector: string, text: string) => void} */
function write(scope, selector, text) {
  scope.querySelector(selector).textContent = text;
}

/** @param {string} problem */
function giveUp(problem) {
  write(document, "#status", "");
  write(document, "#problem", problem);
}

/** @param {TreeEvent} event */
function blockOf({ handoff_id: id, parent_id: parentId }) {
  if (!blocks.has(id)) {
    const block = document.querySelector("#handoff").content.firstElementChild.cloneNode(true);
    block.id = id;
    (blocks.get(parentId) ?? document.querySelector("#tree")).append(block);
    blocks.set(id, block);
  }
  return blocks.get(id);
}

/** @param {TreeEvent} event */
function show(event) {
  const { agent, state, content = {} } = event;
  const block = blockOf(event);
  // A note is about the work that was going on when it was written.
  if (content.note || state !== block.dataset.state) write(block, ".note", content.note ?? "");
  block.dataset.state = state;
  write(block, ".state", state.replaceAll("_", " "));
  if (agent) write(block, ".agent", agent);
  if (content.starts_text) write(block, ".text", "");
  if (content.text) block.querySelector(".text").append(content.text);
  if (content.result) showResult(content.result, state);
}

/** @type {(result: Result, state: string) => void} */
function showResult(result, state) {
  const section = document.querySelector("#result");
  section.dataset.state = state;
  write(section, ".state", state);
  write(section, ".note", result.summary ?? result.failure?.code ?? "");
  write(section, ".text", result.output_text ?? JSON.stringify(result.output, null, 2) ?? "");
  section.querySelector(".files").replaceChildren(...filesIn(result).map(itemFor));
  section.hidden = false;
}

/**
 * A file may be an artifact, or stand anywhere in the output.
 * @type {(value: unknown) => StoredFile[]}
 */
function filesIn(value) {
  if (typeof value !== "object" || value === null) return [];
  return typeof value.baton_file === "string" ? [value] : Object.values(value).flatMap(filesIn);
}

/** @param {StoredFile} file */
function itemFor({ baton_file: sha256, name, size }) {
  const link = document.createElement("a");
  link.textContent = name || sha256;
  link.href = urlOf(`files/${encodeURIComponent(sha256)}`, { name: name || sha256 });
  const item = document.createElement("li");
  item.append(link, ` (${size.toLocaleString()} bytes)`);
  return item;
}

function follow() {
  const source = new EventSource(treeUrl());
  source.onopen = () => write(document, "#status", "Following the run.");
  source.onmessage = ({ data, lastEventId }) => {
    cursor = lastEventId;
    show(JSON.parse(data));
  };
  source.onerror = () => {
    if (hasEnded()) {
      source.close();
      write(document, "#status", "The run has ended.");
    } else if (source.readyState === EventSource.CLOSED || blocks.size === 0) {
      source.close();
      diagnose();
    } else {
      // The browser connects again by itself, and says how far it has come.
      write(document, "#status", "Connecting again…");
    }
  };
}

// EventSource does not say why it failed, so this asks once more.
async function diagnose() {
  const response = await fetch(treeUrl()).catch(() => null);
  if (!response && blocks.size === 0) {
    // A browser does not let a page tell these two apart.
    giveUp(`Baton is not at ${server}, or was not started with --allow-origin ${location.origin}`);
  } else if (response?.status === 204) {
    write(document, "#status", "The run has ended.");
  } else if (response?.status === 401) {
    giveUp("The token has expired, or is not valid. Make a new one with: baton token watch " + topId);
  } else if ([400, 403, 404].includes(response?.status)) {
    const error = await response.json().catch(() => ({}));
    giveUp(`Baton refused: ${error.error_message ?? response.status}`);
  } else {
    // EventSource gives up at any status but 200, also at that of a server which is only busy.
    response?.body?.cancel();
    write(document, "#status", "Connecting again…");
    setTimeout(follow, RETRY_MS);
  }
}

addEventListener("hashchange", () => location.reload());
if (topId && token && /^https?:\/\//.test(server)) follow();
else giveUp("End this page's address with #id=HANDOFF_ID&token=WATCH_TOKEN, and perhaps &server=http://HOST:PORT");
