// Shows the data-tip of whatever is under the pointer, as text.

const MARGIN = 14;
const tip = document.getElementById("tip");

function follow(event) {
  const source = event.target.closest?.("[data-tip]");
  tip.hidden = !source;
  if (!source) return;
  tip.textContent = source.dataset.tip;
  const widest = document.documentElement.clientWidth - tip.offsetWidth - MARGIN;
  const above = event.clientY - tip.offsetHeight - MARGIN;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + MARGIN, widest))}px`;
  tip.style.top = `${above > 0 ? above : event.clientY + MARGIN}px`;
}

document.addEventListener("pointermove", follow);
document.addEventListener("pointerdown", follow);
document.addEventListener("scroll", () => (tip.hidden = true));
document.addEventListener("keydown", (event) => event.key === "Escape" && (tip.hidden = true));
