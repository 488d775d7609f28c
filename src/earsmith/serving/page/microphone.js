// Runs on the browser's audio thread, and posts 16-bit PCM ten times a second.
registerProcessor("microphone", class extends AudioWorkletProcessor {
  piece = new Int16Array(Math.round(sampleRate / 10));
  filled = 0;

  process([channels]) {
    for (const sample of channels[0] ?? []) {
      this.piece[this.filled++] = 32767 * Math.max(-1, Math.min(1, sample));
      if (this.filled === this.piece.length) {
        this.port.postMessage(this.piece);
        this.filled = 0;
      }
    }
    return true;
  }
});
