// Keeps #live current. It patches the page in place, so focus, scrolling and typed text stay.

// The browser sets these when the reader opens details or resizes a field.
const READERS_OWN = ["open", "style"];

const connection = document.getElementById("connection");

function isSameNode(a, b) {
  return a.nodeName === b.nodeName && a.id === b.id;
}

function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...shown.attributes]) {
    if (!READERS_OWN.includes(name) && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  let next = shown.firstChild;
  for (const child of [...fresh.childNodes]) {
    // A node that is moved loses its focus, so those before a known one are removed instead.
    const known = child.id ? document.getElementById(child.id) : null;
    while (next && known?.parentNode === shown && next !== known) next = remove(next);
    if (next && isSameNode(next, child)) {
      patch(next, child);
      next = next.nextSibling;
    } else {
      shown.insertBefore(child, next);
    }
  }
  while (next) next = remove(next);
}

function remove(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

async function refresh(live) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
  if (response.status === 401) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("live");
  if (!fresh) throw new Error(response.statusText);
  if (!isAiming) patch(live, fresh);
}

// A new card or row must not slide under a pointer that has just moved onto a button or link.
let isAiming = false;
let aimTimer;
document.addEventListener("pointermove", (event) => {
  if (event.movementX === 0 && event.movementY === 0) return;
  isAiming = event.target.closest("#live :is(button, td a)") !== null;
  clearTimeout(aimTimer);
  aimTimer = setTimeout(() => (isAiming = false), 5000);
});

const live = document.getElementById("live");
while (live?.dataset.every) {
  await new Promise((resume) => setTimeout(resume, Number(live.dataset.every)));
  if (document.hidden) continue;
  connection.textContent = await refresh(live).then(() => "", () => "Not up to date");
}
