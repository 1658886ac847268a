// Keeps #live current.
import { arrivals, hasTypedText, patch, showArrivals } from "./patch.js";
import { load } from "./settle.js";

const connection = document.getElementById("connection");
const control = document.getElementById("arrivals");

// Gives what keeps the page from being current, if anything does.
async function refresh(live) {
  const { status, page } = await load(location.href);
  if (status === 401) {
    if (!hasTypedText(document)) location.reload();
    return "Your login has ended. Log in again in another tab, and this page keeps your text.";
  }
  const fresh = page.getElementById("live");
  const { login } = page.body.dataset;
  // The forms keep the old login's token, so the server refuses them.
  if (login && login !== document.body.dataset.login) return `Another tab has logged in as ${login}. Reload this page to go on.`;
  if (!fresh) return "Not up to date";
  for (const field of document.getElementsByName("csrf")) field.value = page.querySelector("[name=csrf]").value;
  if (!isAiming) patch(live, fresh);
  const held = arrivals();
  const count = held.filter((arrival) => arrival.matches("article")).length;
  control.textContent = count > 0 ? `${count} new` : "More";
  control.hidden = held.length === 0;
  return "";
}

control.addEventListener("click", () => {
  control.hidden = true;
  showArrivals()?.querySelector("a, summary, button")?.focus();
});

// A new row must not slide under a pointer that has just moved onto a link.
let isAiming = false;
let aimTimer;
document.addEventListener("pointermove", (event) => {
  if (event.movementX === 0 && event.movementY === 0) return;
  isAiming = event.target.closest("#live td a") !== null;
  clearTimeout(aimTimer);
  aimTimer = setTimeout(() => (isAiming = false), 5000);
});

const live = document.getElementById("live");
while (live?.dataset.every) {
  await new Promise((resume) => {
    setTimeout(resume, Number(live.dataset.every));
    // One who comes back from logging in must not press before the forms have the new token.
    document.onvisibilitychange = resume;
  });
  if (document.hidden) continue;
  connection.textContent = await refresh(live).catch(() => "Not up to date");
}
