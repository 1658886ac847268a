// Brings a page up to date in place, so that focus, scrolling and typed text stay.
//
// Cards with buttons stand in a `data-held` list. There nothing comes, goes or moves until the
// reader asks, so a press always lands on the card that was aimed at.

// The browser sets these when the reader opens details or resizes a field.
const READERS_OWN = ["open", "style"];

// The latest version of each held list.
const latest = new Map();

export function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-held")) return hold(shown, fresh);
  for (const { name } of [...shown.attributes]) {
    if (!READERS_OWN.includes(name) && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (!READERS_OWN.includes(name) && shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  let next = shown.firstChild;
  for (const child of [...fresh.childNodes]) {
    // A node that is moved loses its focus, so those before a known one are removed instead.
    const known = child.id ? document.getElementById(child.id) : null;
    while (next && known?.parentNode === shown && next !== known) next = remove(next);
    if (next?.nodeName === child.nodeName && next.id === child.id) {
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

function childWith(list, id) {
  return id ? [...list.children].find((child) => child.id === id) : undefined;
}

function hold(list, fresh) {
  latest.set(list, fresh);
  for (const card of list.querySelectorAll(".matter")) {
    const twin = childWith(fresh, card.id);
    card.classList.toggle("gone", !twin);
    for (const button of card.querySelectorAll("button")) button.disabled = !twin;
    const [time, freshTime] = [card, twin].map((each) => each?.querySelector("time"));
    if (time && freshTime) patch(time, freshTime.cloneNode(true));
  }
}

// What the held lists do not show yet.
export function arrivals() {
  return [...latest].flatMap(([list, fresh]) => [...fresh.children].filter(({ id }) => id && !childWith(list, id)));
}

export function hasTypedText(scope) {
  return [...scope.querySelectorAll(".settle textarea")].some(({ value, defaultValue }) => value !== defaultValue);
}

// Draws the held lists anew, and gives the first arrival. A card that has gone stays if it has typed text.
export function showArrivals() {
  const [first] = arrivals();
  for (const [list, fresh] of latest) {
    const kept = (child) => (child.matches(".matter") && childWith(list, child.id)) || child.cloneNode(true);
    const unsent = [...list.children].filter((card) => !childWith(fresh, card.id) && hasTypedText(card));
    list.replaceChildren(...unsent, ...[...fresh.children].map(kept));
  }
  return first && document.getElementById(first.id);
}
