// The page of `recommend serve`. Names reach it only through textContent, so they stay text.
"use strict";

const byId = (id) => document.getElementById(id);
const user = new URLSearchParams(location.search).get("user");
const KEPT = `conversation of ${user}`; // in this tab's storage, so that a reload goes on
const CHOICES = { yes: "Yes", no: "No", unsure: "Not sure" };
let reply = null;
let isWaiting = false;
let choices = new Map(); // by the id of the attribute

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className, dir: "auto" });
}

function button(text, onclick, className = "") {
  return Object.assign(element("button", text, className), { type: "button", onclick });
}

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => null);
  const content = await response?.json().catch(() => null);
  if (response?.ok) return content;
  throw new Error(content?.detail ?? "The service did not answer. Try again.", { cause: response?.status });
}

async function send(path, body = {}) {
  if (isWaiting) return;
  isWaiting = true;
  try {
    const conversation = sessionStorage.getItem(KEPT);
    reply = await call(path, path === "start" ? body : { conversation, ...body });
    sessionStorage.setItem(KEPT, reply.conversation);
    draw();
  } catch (error) {
    if (path === "resume" && error.cause === 400) await begin();
    byId("problem").textContent = error.message;
    byId("problem").scrollIntoView({ block: "nearest" });
  } finally {
    isWaiting = false;
  }
}

function start(opening) {
  return send("start", { opening, user });
}

async function begin() {
  sessionStorage.removeItem(KEPT);
  byId("problem").textContent = "";
  byId("talk").hidden = true;
  byId("opening").hidden = false;
  byId("words").select();
  const { suggestions } = await call("catalogue").catch(() => ({ suggestions: [] }));
  byId("suggestions").replaceChildren(...suggestions.map((x) => button(x, () => start([x]))));
}

function answer() {
  const having = (choice) => reply.entries.map((x) => x.id).filter((id) => (choices.get(id) ?? "unsure") === choice);
  return send("answer", reply.kind === "ask" ? { yes: having("yes"), unsure: having("unsure") } : {});
}

function question({ id, name }) {
  const [card, row] = [element("li", "", "question"), element("div", "", "row")];
  row.role = "group";
  row.ariaLabel = name;
  for (const [choice, label] of Object.entries(CHOICES)) {
    const own = button(label, () => {
      choices.set(id, choice);
      for (const other of row.children) other.ariaPressed = other === own;
      if (choices.size === reply.entries.length) answer();
    });
    own.ariaPressed = false;
    row.append(own);
  }
  card.append(element("strong", name), row);
  return card;
}

function item({ id, name, has, lacks, despite }) {
  const [line, card] = [element("li"), button("", () => send("answer", { yes: [id] }), "item")];
  card.append(element("strong", name));
  if (has.length) card.append(element("small", `Has ${has.join(", ")}`));
  if (lacks.length) card.append(element("small", `Lacks ${lacks.join(", ")}`, "against"));
  if (despite.length) card.append(element("small", `Despite your no to ${despite.join(", ")}`, "against"));
  line.append(card);
  return line;
}

function told({ words, kind, names }) {
  if (kind === "unknown") return `I could not use “${words}”.`;
  const how = { wanted: "", refused: "not ", liked: "something like " }[kind];
  return `I took “${words}” as ${how}${names.join(" or ")}.`;
}

function headings() {
  if (reply.kind === "ask") return ["Which of these do you want?", "What you leave out counts as not sure."];
  if (reply.chosen) return [`Enjoy ${reply.chosen.name}`, ""];
  if (reply.kind === "over") return ["Nothing more to show", "Undo an answer, or start again."];
  const taste = reply.liked.length ? "go with what you like" : "you are likely to enjoy";
  return ["Is it one of these?", `First come those that fit your answers and ${reply.liked.length ? "" : "that "}${taste}.`];
}

function draw() {
  const prefixes = { yes: "✓ ", no: "✗ ", "not sure": "? " };
  const said = reply.answers.map(({ name, answer }) => {
    const chip = element("li", prefixes[answer] + name, answer === "yes" ? "" : "quiet");
    return Object.assign(chip, { ariaLabel: `${name}: ${answer}` });
  });
  choices = new Map();
  byId("problem").textContent = "";
  byId("opening").hidden = true;
  byId("talk").hidden = false;
  byId("said").replaceChildren(...reply.liked.map((x) => element("li", `♥ ${x}`)), ...said);
  byId("understood").textContent = reply.understood.map(told).join(" ");
  [byId("title").textContent, byId("hint").textContent] = headings();
  byId("entries").replaceChildren(...reply.entries.map(reply.kind === "ask" ? question : item));
  byId("next").textContent = reply.kind === "ask" ? "Next" : "None of these";
  byId("next").hidden = reply.kind === "over";
  byId("show").hidden = reply.kind !== "ask";
  byId("title").focus();
  scrollTo(0, 0);
}

byId("opening").onsubmit = (event) => {
  event.preventDefault();
  start(byId("words").value);
};
byId("next").onclick = answer;
byId("show").onclick = async () => {
  if (choices.size) await answer();
  if (reply.kind !== "over") send("show");
};
byId("undo").onclick = () => (reply.can_undo ? send("undo") : begin());
byId("again").onclick = begin;
if (sessionStorage.getItem(KEPT)) send("resume");
else begin();
