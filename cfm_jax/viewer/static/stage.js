// The canvas: zoom, pan and the before/after split. It works in the file's stored pixel order, and
// turns the picture upright only as it paints.

const UPRIGHT = [
  [1, 0, 0, 1], [-1, 0, 0, 1], [-1, 0, 0, -1], [1, 0, 0, -1],
  [0, 1, 1, 0], [0, 1, -1, 0], [0, -1, -1, 0], [0, -1, 1, 0],
];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Stage {
  picture = null;  // Its width, height and EXIF orientation.
  layers = [];  // One, or two with the split: each is a list of drawn windows, bottom first.
  matrix = new DOMMatrix();
  split = 0.5;
  fitted = true;

  constructor(canvas, divider, { onMove, onPoint }) {
    Object.assign(this, { canvas, divider, onMove });
    new ResizeObserver(() => {
      canvas.width = canvas.clientWidth * devicePixelRatio;
      canvas.height = canvas.clientHeight * devicePixelRatio;
      if (this.picture) this.fitted ? this.fit() : this.moved(this.matrix);
    }).observe(canvas);
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(2 ** (-clamp(event.deltaY, -100, 100) / 250), event.offsetX, event.offsetY);
    }, { passive: false });
    for (const element of [canvas, divider]) {
      element.onpointerdown = (event) => element.setPointerCapture(event.pointerId);
    }
    canvas.onpointermove = (event) => {
      if (!this.picture) return;
      if (event.buttons) {
        this.moved(new DOMMatrix().translate(event.movementX, event.movementY).multiply(this.matrix));
      }
      const { x, y } = this.matrix.inverse().transformPoint({ x: event.offsetX, y: event.offsetY });
      const inside = x >= 0 && y >= 0 && x < this.picture.width && y < this.picture.height;
      onPoint(inside ? { x: Math.floor(x), y: Math.floor(y) } : null);
    };
    divider.onpointermove = (event) => {
      if (!event.buttons) return;
      const box = canvas.getBoundingClientRect();
      this.split = clamp((event.clientX - box.left) / box.width, 0.02, 0.98);
      this.paint();
    };
  }

  get zoom() {
    return Math.hypot(this.matrix.a, this.matrix.b);
  }

  show(picture) {
    const same = ["width", "height", "orientation"].every((key) => picture[key] === this.picture?.[key]);
    this.picture = picture;
    if (same) return;
    this.layers = [];
    this.fit();
  }

  fit() {
    const { width, height, orientation } = this.picture;
    const [across, down] = orientation > 4 ? [height, width] : [width, height];
    const { clientWidth, clientHeight } = this.canvas;
    this.moved(
      new DOMMatrix()
        .translate(clientWidth / 2, clientHeight / 2)
        .scale(Math.min(clientWidth / across, clientHeight / down))
        .multiply(new DOMMatrix([...(UPRIGHT[orientation - 1] ?? UPRIGHT[0]), 0, 0]))
        .translate(-width / 2, -height / 2),
    );
    this.fitted = true;
  }

  zoomBy(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    if (!this.picture) return;
    const allowed = clamp(this.zoom * factor, 1 / 1024, Math.max(64, this.zoom)) / this.zoom;
    this.moved(new DOMMatrix().scale(allowed, allowed, 1, x, y).multiply(this.matrix));
  }

  moved(matrix) {
    this.matrix = matrix;
    this.fitted = false;
    this.paint();
    this.onMove();
  }

  // What is in view, at about the screen's resolution; null if the picture is out of sight.
  window() {
    const reduction = 2 ** clamp(Math.round(-Math.log2(this.zoom)), 0, 11);
    const inverse = this.matrix.inverse();
    const corners = [{ x: 0, y: 0 }, { x: this.canvas.clientWidth, y: this.canvas.clientHeight }]
      .map((corner) => inverse.transformPoint(corner));
    const [[x, right], [y, bottom]] = [["x", "width"], ["y", "height"]].map(([axis, side]) => {
      const ends = corners.map((corner) => clamp(corner[axis], 0, this.picture[side]) / reduction);
      return [Math.floor(Math.min(...ends)), Math.ceil(Math.max(...ends))];
    });
    return right > x && bottom > y ? { x, y, width: right - x, height: bottom - y, reduction } : null;
  }

  paint() {
    const { canvas, divider } = this;
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, canvas.width, canvas.height);
    this.layers.forEach((windows, index) => {
      context.save();
      context.beginPath();
      context.rect(index * this.split * canvas.width, 0, canvas.width, canvas.height);
      context.clip();
      context.setTransform(new DOMMatrix().scale(canvas.width / canvas.clientWidth).multiply(this.matrix));
      context.imageSmoothingEnabled = this.zoom < 2 && this.zoom !== 1;
      for (const { bitmap, x, y, width, height, reduction: r } of windows) {
        context.drawImage(bitmap, x * r, y * r, width * r, height * r);
      }
      context.restore();
    });
    divider.hidden = this.layers.length < 2;
    divider.style.left = `${100 * this.split}%`;
  }
}
