// The page of both the server and the static site. Each has its own answerer.js, which exports:
//   privacy, accept                   a sentence for the visitor, and the file types to offer
//   prepare(about, onProgress)        get ready for a model; onProgress(share, words), or (null)
//   answer(file, onProgress, signal)  resolves to the JSON of /predict, with a `preview` address
// An error's message is written for the visitor.
"use strict";

const NAMED_AT_MOST = 5;
const START_SECONDS = 30, RECHECK_SECONDS = 3;
const byId = (id) => document.getElementById(id);
const readable = (label) => label.replaceAll("_", " ");
const percent = (p) => (p > 0.995 ? "over 99%" : p < 0.005 ? "under 1%" : `${Math.round(100 * p)}%`);
let about, question; // question: the AbortController of the latest photo

function listed(labels, conjunction) {
  const names = labels.map(readable), more = names.length - NAMED_AT_MOST;
  if (more > 0) names.splice(NAMED_AT_MOST, more, `${more.toLocaleString("en")} more`);
  const last = names.pop();
  return names.length ? `${names.join(", ")} ${conjunction} ${last}` : last;
}

function showProgress(id, share, words) {
  byId(id).hidden = share === null;
  byId(id).firstElementChild.textContent = words;
  byId(id).lastElementChild.value = share;
}

function show(verdict, detail, { remark = "", top = [], preview, review = "" } = {}) {
  byId("result").hidden = false;
  byId("verdict").textContent = verdict;
  byId("detail").textContent = detail;
  byId("remark").textContent = remark;
  byId("review").textContent = review;
  byId("review").hidden = !review;
  showProgress("sending", null);
  byId("preview").hidden = !preview;
  if (preview) byId("preview").src = preview;
  byId("bars").replaceChildren(...top.map(({ label, probability }) => {
    const row = byId("bar").content.firstElementChild.cloneNode(true);
    row.children[0].textContent = readable(label);
    row.children[1].textContent = percent(probability);
    row.querySelector(".fill").style.width = `${100 * probability}%`;
    return row;
  }));
  bringIntoView();
}

function bringIntoView() {
  const result = byId("result");
  result.scrollIntoView({ block: result.offsetHeight > innerHeight - 20 ? "start" : "nearest" });
}

function showAnswer(answer, remark) {
  const { preview, top } = answer;
  if (!answer.accepted) {
    return show("Refused", "This does not look like anything that the model knows. Try a clear " +
      `photo of ${listed(about.classes, "or")}.`, { remark, preview });
  }
  const review = answer.decision !== "review" ? ""
    : about.reviews_everything ? "All answers of this model are checked by a person."
    : "It is not sure enough: a person should review this one.";
  if (about.classes.length === 1) { // the only class always has 100%
    return show(readable(answer.label), "This looks like the photos that the model knows.",
      { remark, preview, review });
  }
  const others = answer.prediction_set.filter((label) => label !== answer.label);
  const doubt = others.length ? ` It could also be ${listed(others, "or")}.` : "";
  show(readable(answer.label), `Confidence: ${percent(answer.confidence)}.${doubt}`,
    { remark, top, preview, review });
}

function introduce(answerer) {
  const { classes } = about;
  byId("about").textContent = !about.takes_photos
    ? "This model takes features, not photos: send one row as .npy to /predict."
    : classes.length === 1 ? `This model says whether a photo looks like ${readable(classes[0])}.`
    : `This model knows ${listed(classes, "and")}. Try a clear photo of one of them.`;
  byId("zone").hidden = !about.takes_photos;
  byId("list").hidden = classes.length <= NAMED_AT_MOST;
  byId("classes").replaceChildren(...classes.map(readable).sort(new Intl.Collator().compare).map(
    (name) => Object.assign(document.createElement("li"), { textContent: name })));
  byId("privacy").textContent = answerer.privacy;
  byId("file").accept = answerer.accept;
}

// The model may have been replaced, or rolled back, since the page or its cached copy was loaded.
async function followModel(answerer, seconds) {
  const signal = AbortSignal.timeout(1000 * seconds);
  const current = await (await fetch("about.json", { cache: "no-store", signal })).json();
  if (!current.classes) throw new Error("not about.json");
  if (about && current.model === about.model) return;
  about = current;
  introduce(answerer);
  answerer.prepare(about, (...progress) => showProgress("loading", ...progress)).catch(notReady);
}

// Once there is a photo, a failure is told as that photo's.
function notReady(error) {
  if (!question) show("Not ready", error.message);
}

async function start() {
  if (location.protocol === "file:") {
    throw new Error("A browser will not run this page from a file. Put its folder on a web host, " +
      "or run “python -m http.server” in it.");
  }
  try {
    const answerer = await import("./answerer.js");
    await followModel(answerer, START_SECONDS);
    return answerer;
  } catch {
    throw new Error("Part of this page did not arrive. Check your connection and reload it.");
  }
}

const started = start();
started.catch(notReady);

function nextQuestion() {
  question?.abort();
  question = new AbortController();
  return question.signal;
}

function refuse(reason) {
  nextQuestion();
  show("No answer", reason);
}

async function ask(files) {
  const signal = nextQuestion(), [file] = files;
  const remark = files.length > 1 ? `One photo at a time: this is the first of ${files.length}.` : "";
  show("Looking…", "", { remark });
  try {
    const answerer = await started;
    if (file.size > about.max_bytes) {
      throw new Error(`Over ${about.max_bytes / 2 ** 20} MB: choose a smaller photo.`);
    }
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error("That file could not be opened. It may be a folder, or have been moved.");
    });
    await followModel(answerer, RECHECK_SECONDS).catch(() => {}); // a loaded site works offline
    signal.throwIfAborted();
    const answer = await answerer.answer(file, (...progress) => showProgress("sending", ...progress), signal);
    signal.throwIfAborted();
    showAnswer(answer, remark);
  } catch (error) {
    if (!signal.aborted) show("No answer", error.message, { remark });
  }
}

function receive(transfer) {
  if (transfer.items[0]?.webkitGetAsEntry()?.isDirectory) {
    refuse("That is a folder. Open it, and choose one photo.");
  } else if (transfer.files.length) {
    ask([...transfer.files]);
  } else {
    refuse("That is a link or text, not a photo. Save or copy the picture itself.");
  }
}

byId("preview").onload = bringIntoView;
for (const [button, input] of [["choose", "file"], ["take", "camera"]]) {
  byId(button).onclick = () => byId(input).click();
  byId(input).onchange = () => {
    if (byId(input).files.length) ask([...byId(input).files]);
    byId(input).value = "";
  };
}
document.onpaste = (event) => receive(event.clipboardData);
document.ondragstart = (event) => event.preventDefault(); // or the preview could be dropped as a photo
document.ondragover = (event) => { event.preventDefault(); byId("zone").classList.add("over"); };
document.ondragleave = () => byId("zone").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  byId("zone").classList.remove("over");
  receive(event.dataTransfer);
};
