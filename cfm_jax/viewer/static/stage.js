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
    const within = (event) => {
      const box = canvas.getBoundingClientRect();
      return { x: event.clientX - box.left, y: event.clientY - box.top };
    };
    canvas.parentElement.addEventListener("wheel", (event) => {
      event.preventDefault();
      const { x, y } = within(event);
      this.zoomBy(2 ** (-clamp(event.deltaY, -100, 100) / 250), x, y);
    }, { passive: false });

    const held = new Map();  // Each pressed pointer's last place. Two of them pinch.
    const point = (where) => {
      const { x, y } = this.matrix.inverse().transformPoint(where);
      const inside = x >= 0 && y >= 0 && x < this.picture?.width && y < this.picture.height;
      onPoint(inside ? { x: Math.floor(x), y: Math.floor(y) } : null);
    };
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      held.set(event.pointerId, within(event));
      point(within(event));
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => held.delete(event.pointerId);
    canvas.onpointermove = (event) => {
      const [now, before] = [within(event), held.get(event.pointerId)];
      if (before) {
        const other = [...held.values()].find((place) => place !== before);
        const apart = (place) => Math.max(1, Math.hypot(place.x - other.x, place.y - other.y));
        if (other) this.zoomBy(apart(now) / apart(before), other.x, other.y);
        else this.panBy(now.x - before.x, now.y - before.y);
        held.set(event.pointerId, now);
      }
      point(now);
    };

    const moveSplit = (split) => {
      this.split = clamp(split, 0.02, 0.98);
      this.paint();
    };
    divider.onpointerdown = (event) => {
      event.preventDefault();  // It would take the arrow keys from the page.
      divider.setPointerCapture(event.pointerId);
    };
    divider.onpointermove = (event) => event.buttons && moveSplit(within(event).x / canvas.clientWidth);
    divider.onkeydown = ({ key }) => moveSplit(this.split + ({ ArrowLeft: -0.05, ArrowRight: 0.05 }[key] ?? 0));
  }

  get zoom() {
    return Math.hypot(this.matrix.a, this.matrix.b);
  }

  // The zoom, and the picture's point in the middle as shares of its sides; null if it just fits.
  get look() {
    if (this.fitted) return null;
    const { x, y } = this.matrix.inverse().transformPoint({ x: this.canvas.clientWidth / 2, y: this.canvas.clientHeight / 2 });
    return [this.zoom, x / this.picture.width, y / this.picture.height];
  }

  // A picture of the same size as the last stays where that was. Another gets `look`.
  show(picture, look) {
    const same = ["width", "height", "orientation"].every((key) => picture?.[key] === this.picture?.[key]);
    this.picture = picture;
    if (same) return;
    this.layers = [];
    this.paint();
    if (picture) look ? this.lookAt(...look) : this.fit();
  }

  lookAt(zoom, across, down, fitted = false) {
    const { width, height, orientation } = this.picture;
    const matrix = new DOMMatrix()
      .translate(this.canvas.clientWidth / 2, this.canvas.clientHeight / 2)
      .scale(zoom)
      .multiply(new DOMMatrix([...(UPRIGHT[orientation - 1] ?? UPRIGHT[0]), 0, 0]))
      .translate(-width * across, -height * down);
    this.moved(matrix, fitted);
  }

  fit() {
    if (!this.picture) return;
    const { width, height, orientation } = this.picture;
    const [across, down] = orientation > 4 ? [height, width] : [width, height];
    this.lookAt(Math.min(this.canvas.clientWidth / across, this.canvas.clientHeight / down), 0.5, 0.5, true);
  }

  panBy(x, y) {
    if (this.picture) this.moved(new DOMMatrix().translate(x, y).multiply(this.matrix));
  }

  zoomBy(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    if (!this.picture) return;
    const allowed = clamp(this.zoom * factor, 1 / 1024, Math.max(64, this.zoom)) / this.zoom;
    this.moved(new DOMMatrix().scale(allowed, allowed, 1, x, y).multiply(this.matrix));
  }

  moved(matrix, fitted = false) {
    Object.assign(this, { matrix, fitted });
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
    divider.setAttribute("aria-valuenow", Math.round(100 * this.split));
    divider.style.left = `${100 * this.split}%`;
  }
}
