import { OnRecordError } from "./client.js";
import type { Block } from "./state.js";

const MAX_BYTES = 20 << 20; // In base64, that leaves room for the rest of a request.
const IMAGES = ["image/jpeg", "image/png", "image/gif", "image/webp"];

/** A file as a block of a message: an image, a PDF, or a text or CSV file in UTF-8. */
export async function attach(file: Blob & { name?: string }): Promise<Block> {
  const title = file.name || "File";
  const refuse = (why: string) => new OnRecordError(`${title} ${why}`, 400, "unsupported_file");
  if (!file.size) throw refuse("is empty.");
  if (file.size > MAX_BYTES) throw refuse("is larger than 20 MB.");
  const bytes = new Uint8Array(await file.arrayBuffer());
  const media_type = file.type.split(";")[0];
  if (IMAGES.includes(media_type) || media_type === "application/pdf") {
    const source = { type: "base64", media_type, data: base64(bytes) };
    return (IMAGES.includes(media_type) ? { type: "image", source } : { type: "document", title, source }) as Block;
  }
  // Windows gives a CSV file Excel's type, and many systems give Markdown none.
  const isCsv = media_type === "text/csv" || /\.csv$/i.test(title);
  if (!(isCsv || media_type.startsWith("text/") || /\.(txt|md|log|json)$/i.test(title))) {
    throw refuse("cannot be attached. Choose an image, a PDF, or a text or CSV file.");
  }
  try {
    const data = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    return { type: "document", title, source: { type: "text", media_type: isCsv ? "text/csv" : "text/plain", data } };
  } catch {
    throw refuse("is not UTF-8 text. Save it as UTF-8, and attach it again.");
  }
}

function base64(bytes: Uint8Array): string {
  let binary = "";
  for (let at = 0; at < bytes.length; at += 8192) binary += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return btoa(binary);
}
