// Text from people, models and tools is only ever set as textContent.
const $ = (selector) => document.querySelector(selector);
const chat = () => location.hash.slice(1);
let source, job;

async function api(path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(`api/${path}`, body && { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  $("#error").textContent = "";
  return answer;
}

function add(className, textContent) {
  const item = Object.assign(document.createElement("li"), { className, textContent });
  $("#messages").append(item);
  $("#composer").scrollIntoView({ block: "nearest" });
  return item;
}

function setRunning(running) {
  source?.close();
  job = running;
  $("#approvals").replaceChildren();
  $("#stop").hidden = !running;
  $("#regenerate").hidden = Boolean(running) || !$(".user");
}

async function showChats() {
  const { shop, chats } = await api("chats");
  $("#title").textContent = `Support at the ${shop.replace("-", " ")}`;
  $("main").hidden = false;
  $("#chats").replaceChildren(...chats.map(({ id, used_at }) => {
    const textContent = new Date(used_at * 1000).toLocaleTimeString();
    const ariaCurrent = id === chat() ? "page" : null;
    return Object.assign(document.createElement("a"), { href: `#${id}`, textContent, ariaCurrent });
  }));
}

async function showChat() {
  if (!chat()) history.replaceState(null, "", `#${crypto.randomUUID()}`);
  const [{ messages, running }] = await Promise.all([api(`chats/${chat()}`), showChats()]);
  $("#messages").replaceChildren();
  for (const { role, text, tool, interrupted } of messages) {
    add(role, tool ? `${tool}: ${text}` : text);
    if (interrupted) add("note", "Stopped.");
  }
  setRunning(running);
  if (running) follow(running);
}

async function showApprovals() {
  const turn = job;
  const pending = await api(`jobs/${turn}/approvals`);
  if (turn !== job) return;
  $("#approvals").replaceChildren(...pending.map(({ id, arguments: { order, usd } }) => {
    const form = $("#approval").content.firstElementChild.cloneNode(true);
    form.querySelector("span").textContent = `Supervisor: refund order ${order} for`;
    form.usd.value = form.usd.max = usd;
    form.onsubmit = (event) => {
      event.preventDefault();
      api(`jobs/${turn}/approvals/${id}`, { usd: event.submitter.value === "approve" ? form.usd.valueAsNumber : null });
    };
    return form;
  }));
}

function follow(turn) {
  setRunning(turn);
  let reply;
  source = new EventSource(`api/jobs/${turn}/events`);
  source.onmessage = async (message) => {
    const { type, text, data } = JSON.parse(message.data);
    if (text) (reply ??= add("assistant", "")).textContent += text;
    if (type === "restart") reply?.remove();
    if (type === "restart" || type === "tool.started") reply = null;
    if (type === "tool.completed") add("tool", `${data.tool}: ${data.preview}`);
    if (type.startsWith("approval.")) showApprovals();
    if (["job.succeeded", "job.failed", "job.cancelled"].includes(type)) {
      source.close();
      await showChat();
      if (type === "job.failed") add("note", data.message);
    }
  };
}

for (const button of document.querySelectorAll("[data-shop]")) {
  button.onclick = async () => {
    $("main").hidden = true;
    await api("sign-in", { shop: button.dataset.shop });
    history.replaceState(null, "", "#");
    showChat();
  };
}
$("#composer").onsubmit = async (event) => {
  event.preventDefault();
  const text = event.target.text.value;
  event.target.reset();
  source?.close();
  add("user", text);
  follow((await api(`chats/${chat()}/messages`, { text })).job);
};
$("#stop").onclick = () => api(`jobs/${job}/stop`, {});
$("#regenerate").onclick = async () => {
  location.hash = (await api(`chats/${chat()}/regenerate`, {})).chat;
};
addEventListener("hashchange", showChat);
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  $("#error").textContent = event.reason.message;
});
showChat();
