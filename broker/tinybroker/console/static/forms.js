// Fields, and the dialog in which everything is asked.

import { call } from "./api.js";
import { h, update } from "./dom.js";
import { sentence } from "./format.js";
import { button, notice, toast } from "./parts.js";

let serial = 0;

export function field(label, control, hint) {
  const id = (control.id = `field-${serial++}`);
  if (hint) control.setAttribute("aria-describedby", `${id}-hint`);
  return h(".field", h("label", { for: id }, label), control, hint && h("small", { id: `${id}-hint` }, hint));
}

export function input(name, attributes = {}) {
  return h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });
}

export function numberInput(name, attributes = {}) {
  return input(name, { type: "number", min: 0, ...attributes });
}

export function textArea(name, attributes = {}, text = "") {
  return h("textarea", { name, rows: 3, spellcheck: "false", ...attributes }, text);
}

/** `options` are [value, label]. */
export function select(name, options, chosen, attributes = {}) {
  const option = ([value, label]) => h("option", { value, selected: String(value) === String(chosen) }, label);
  return h("select", { name, ...attributes }, options.map(option));
}

export function checkbox(label, attributes) {
  return h("label.check", h("input", { type: "checkbox", ...attributes }), label);
}

/** A field for a topic's name, which suggests those that match. */
export function topicField(label, name, attributes = {}) {
  const list = h("datalist", { id: `topics-${serial++}` });
  const suggest = async () => {
    const found = await call("topic_names", { search: control.value }).catch(() => ({ names: [] }));
    update(list, found.names.map((value) => h("option", { value })));
  };
  const control = input(name, { list: list.id, onfocus: suggest, oninput: suggest, ...attributes });
  const element = field(label, control);
  element.append(list);
  return element;
}

/** A form's values by name. A number or a time is a number, or null if it was left empty. */
export function values(form) {
  const read = ({ type, value }) => {
    if (type === "number") return value === "" ? null : Number(value);
    return type === "datetime-local" ? new Date(value).getTime() || null : value;
  };
  return Object.fromEntries([...form.elements].filter((each) => each.name).map((each) => [each.name, read(each)]));
}

/** Show a field only while `wanted`. A hidden one is not validated. */
export function reveal(control, wanted) {
  control.closest(".field").hidden = control.disabled = !wanted;
}

/**
 * Ask, and then `act` with the values. Its failure shows in the dialog, which stays open.
 * What it returns, if anything, is said in a toast.
 */
export function ask({ title, body, confirm, danger = false, act }) {
  const problem = h("div", { role: "alert" });
  const submit = h(`button.${danger ? "danger" : "primary"}`, confirm);
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      const said = await act(values(form));
      dialog.close();
      if (said) toast("good", said);
    } catch (error) {
      problem.replaceChildren(notice("bad", "That did not work", sentence(error.message)));
      if (!dialog.open) toast("bad", sentence(error.message));
    }
    submit.disabled = false;
  };
  const cancel = button("Cancel", () => dialog.close());
  const form = h("form", { onsubmit }, h("h2", title), body, problem, h(".actions", cancel, submit));
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  return form;
}
