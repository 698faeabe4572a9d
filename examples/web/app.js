// Searches notes with a sentence model, and answers questions about them with a language model. See docs/web.md.

import { tasks, text } from "rushlight";

const STORAGE_KEY = "rushlight-notes";
const FIRST_NOTES = [
  "The spare key is under the blue flowerpot.",
  "Feed the sourdough starter every Sunday.",
  "The dentist's appointment is on 14 March at 9:30.",
  "The bicycle needs a new rear brake cable.",
  "The night train to Vienna leaves from platform 4.",
];
const NOTES_IN_A_PROMPT = 2;
const MOST_ANSWER_TOKENS = 128;

const find = (selector) => document.querySelector(selector);
// Text goes in as text, so nothing in a note or an answer can become markup.
const make = (tag, textContent = "", className = "") =>
  Object.assign(document.createElement(tag), { textContent, className });

function report(status, message, hasFailed = false) {
  status.querySelector("progress").hidden = true;
  status.querySelector("span").textContent = message;
  status.classList.toggle("failed", hasFailed);
}

/** Gives nothing if the model does not load, so that the rest of the page goes on working. */
async function loadShowingProgress(load, url, status) {
  const [bar, label] = status.children;
  const megabytes = (bytes) => Math.round(bytes / 1e6);
  const onProgress = ({ loaded, total }) => {
    if (total) bar.value = loaded / total;
    label.textContent = `Loading ${megabytes(loaded)}${total ? ` of ${megabytes(total)}` : ""} MB`;
  };
  try {
    const model = await load(url, { onProgress });
    report(status, `Ready, on ${model.threads} thread${model.threads > 1 ? "s" : ""}`);
    return model;
  } catch (error) {
    report(status, error.message, true);
  }
}

const embedding = loadShowingProgress(tasks.load, "models/embed.pte", find("#search-status"));
const chatting = loadShowingProgress(text.load, "models/chat.pte", find("#chat-status"));

// ---- Search ----

let notes = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? FIRST_NOTES;
const vectors = new Map();

/** The notes and their likeness to the query, best first. */
async function search(query) {
  const embedder = await embedding;
  const all = notes;
  if (!embedder || !query.trim()) return all.map((note) => ({ note }));
  const fresh = all.filter((note) => !vectors.has(note));
  const [wanted, ...made] = await embedder.embed([query, ...fresh], { normalize: true });
  for (const [index, note] of fresh.entries()) vectors.set(note, made[index]);
  const likeness = (note) => vectors.get(note).reduce((sum, x, index) => sum + x * wanted[index], 0);
  return all.map((note) => ({ note, score: likeness(note) })).sort((a, b) => b.score - a.score);
}

function showNotes(results) {
  const items = results.map(({ note, score }) => {
    const remove = Object.assign(make("button", "×"), { ariaLabel: `Delete: ${note}` });
    remove.onclick = () => keep(notes.filter((other) => other !== note));
    const item = make("li");
    item.append(make("span", note), make("small", score?.toFixed(2).replace("-0.00", "0.00")), remove);
    return item;
  });
  find("#notes").replaceChildren(...items);
}

let isSearching = false;

/** One search at a time, and another if the query or the notes have changed meanwhile. */
async function refresh() {
  const [query, searched] = [find("#query").value, notes];
  if (!query) showNotes(notes.map((note) => ({ note })));
  if (isSearching || !query) return;
  isSearching = true;
  await search(query).then(showNotes, (error) => report(find("#search-status"), error.message, true));
  isSearching = false;
  if (query !== find("#query").value || searched !== notes) refresh();
}

function keep(changed) {
  notes = [...new Set(changed.map((note) => note.trim()).filter(Boolean))];
  refresh();
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(notes));
  } catch {
    report(
      find("#search-status"),
      "The browser has no room to keep these notes, so they last only for this visit",
      true,
    );
  }
}

find("#query").oninput = refresh;
find("#add").onsubmit = (event) => {
  event.preventDefault();
  keep([event.target.note.value, ...notes]);
  event.target.reset();
};
find("#files").onchange = async ({ target }) => {
  const contents = await Promise.all(Array.from(target.files, (file) => file.text()));
  keep([...contents.flatMap((content) => content.split(/\n\s*\n/)), ...notes]);
  target.value = "";
};
refresh();
embedding.then((embedder) => {
  find("#query").disabled = !embedder;
});

// ---- Chat ----

const form = find("#ask");
const messages = [];

function addTurn(role, content = "") {
  const turn = find("#turns").appendChild(make("li", content, role));
  turn.scrollIntoView({ block: "nearest" });
  return turn;
}

async function answer(model, question, turn) {
  const best = (await search(question)).slice(0, NOTES_IN_A_PROMPT).map(({ note }) => `- ${note}\n`);
  const asked = { role: "user", content: `My notes:\n${best.join("")}\nAnswer from my notes: ${question}` };
  // The oldest turns give way when the context is full.
  const isTooLong = async () =>
    (await model.tokenize([...messages, asked])).length + MOST_ANSWER_TOKENS > model.context;
  while (messages.length > 0 && (await isTooLong())) messages.splice(0, 2);
  const generation = model.generate([...messages, asked], { maxTokens: MOST_ANSWER_TOKENS, temperature: 0 });
  form.stop.onclick = () => generation.close();
  form.stop.hidden = false;
  for await (const piece of generation) {
    turn.append(piece);
    turn.scrollIntoView({ block: "nearest" });
  }
  if (!generation.text) turn.remove();
  messages.push(asked, { role: "assistant", content: generation.text });
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const question = form.question.value;
  form.reset();
  form.send.disabled = true;
  addTurn("user", question);
  const turn = addTurn("assistant");
  try {
    await answer(await chatting, question, turn);
  } catch (error) {
    Object.assign(turn, { textContent: error.message, className: "failed" });
  }
  form.stop.hidden = true;
  form.send.disabled = false;
};
chatting.then((model) => {
  form.send.disabled = !model;
});
