// Runs on the audio thread, and posts what the microphone hears as 16-bit samples, a tenth of a second at a time.
registerProcessor("microphone", class extends AudioWorkletProcessor {
  samples = new Int16Array(Math.round(sampleRate / 10));
  count = 0;

  constructor() {
    super();
    // Asked to stop, it sends what is left and then null.
    this.port.onmessage = () => {
      this.post();
      this.port.postMessage(null);
      this.isStopped = true;
    };
  }

  post() {
    this.port.postMessage(this.samples.slice(0, this.count));
    this.count = 0;
  }

  process([[channel = []]]) {
    if (this.isStopped) return false;
    for (const sample of channel) {
      this.samples[this.count++] = Math.max(-1, Math.min(1, sample)) * 32767;
      if (this.count === this.samples.length) this.post();
    }
    return true;
  }
});
