// Sends a card's form without leaving the page. The receipt takes the form's place, so no other card
// moves and no typed text is lost.
import { hasTypedText } from "./patch.js";

export async function load(address, options) {
  const response = await fetch(address, { signal: AbortSignal.timeout(30000), ...options });
  return { status: response.status, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

function complain(form, text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad sentence", role: "alert", textContent: text });
  form.after(notice);
}

async function settle(form, button) {
  document.querySelector(".matter [role=alert]")?.remove();
  const body = new URLSearchParams(new FormData(form, button));
  // `form.action` would be the buttons, which have that name.
  const { status, page } = await load(form.getAttribute("action"), { method: "POST", body });
  const receipt = page.getElementById("receipt");
  if (status === 401) return complain(form, "Your login has ended. Log in again in another tab, and then press again.");
  if (!receipt) return complain(form, page.getElementById("problem").textContent);
  receipt.removeAttribute("id");
  receipt.classList.add("receipt");
  receipt.style.minHeight = `${form.getBoundingClientRect().height}px`;
  form.closest(".matter").classList.add("settled");
  form.replaceWith(receipt);
  receipt.focus({ preventScroll: true });
}

let isSubmitting = false;

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches(".settle")) return;
  isSubmitting = !form.matches(".matter .settle:not([data-leaves])");
  if (isSubmitting) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  await settle(form, event.submitter).catch(() => complain(form, "No answer came. It is safe to press again."));
  form.ariaBusy = null;
});

addEventListener("beforeunload", (event) => {
  if (!isSubmitting && hasTypedText(document)) event.preventDefault();
});
