// The page's script. The libraries are imported late, so that a failure to load them can be reported.
"use strict";

const DILATION = 0.3; // In px², as in training.
const MOST_PIXEL_RATIO = 2;
const element = (id) => document.getElementById(id);

function fail(text, error) {
  if (error) console.error(error);
  document.body.dataset.state = "failed";
  element("hint").hidden = element("reset").hidden = true;
  Object.assign(element("message"), { hidden: false, textContent: text });
}

function sceneBytes() {
  const text = atob(element("scene").textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

async function show(canvas, context, [THREE, Spark, { OrbitControls }]) {
  const settings = JSON.parse(element("settings").textContent);
  const [eye, target, top, up] = ["eye", "target", "top", "up"].map((name) => new THREE.Vector3(...settings[name]));
  const [fx, fy, cx, cy, photoWidth, photoHeight] = settings.lens;
  const distance = eye.distanceTo(target);

  const renderer = new THREE.WebGLRenderer({ canvas, context });
  renderer.setClearColor(settings.background);
  const camera = new THREE.PerspectiveCamera(50, 1, distance / 100, distance * 1e4);
  // The orbit's axis leans by the photo's slight roll, so that the first frame is exactly that photo's.
  const back = eye.clone().sub(target).normalize();
  const upright = up.projectOnPlane(top.clone().cross(back));
  camera.up.copy(upright.dot(top) > 0.1 ? upright.normalize() : top);
  camera.position.copy(eye);
  const controls = new OrbitControls(camera, canvas);
  Object.assign(controls, { target, minDistance: distance / 20, maxDistance: distance * 20 });
  controls.update();
  controls.saveState();

  let isDue = false;
  function redraw() {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      renderer.render(scene, camera);
    });
  }

  // Spark's defaults save memory and time in ways that a trained scene shows: half floats, sorting by distance,
  // and cutting off large Gaussians.
  const spark = new Spark.SparkRenderer({
    renderer, accumExtSplats: true, sortRadial: false, maxStdDev: 3, maxPixelRadius: 8192, enableLod: false,
  });
  const splats = new Spark.SplatMesh({ fileBytes: sceneBytes(), fileType: "spz", extSplats: true });
  const scene = new THREE.Scene().add(spark, splats);

  function fit() {
    const ratio = Math.min(devicePixelRatio, MOST_PIXEL_RATIO);
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * ratio) || 1);
    renderer.setSize(width, height, false);
    // Between showing all of the photo and filling the window with it: the scene is poor outside the photos.
    const zoom = Math.sqrt((width / photoWidth) * (height / photoHeight));
    const [left, above] = [width / 2 + zoom * (cx - photoWidth / 2), height / 2 + zoom * (cy - photoHeight / 2)];
    const [across, down] = [camera.near / (zoom * fx), camera.near / (zoom * fy)];
    camera.projectionMatrix.makePerspective(
      -left * across, (width - left) * across, above * down, (above - height) * down, camera.near, camera.far,
    );
    camera.fov = THREE.MathUtils.radToDeg(2 * Math.atan(height / (2 * zoom * fy))); // It sets the speed of panning.
    // Training counted on a widening of so much of the scene. What smaller windows need beyond it must not fatten.
    const trained = settings.antialiased ? 0 : DILATION * (settings.focal ? (zoom * fx) / settings.focal : 1) ** 2;
    Object.assign(spark, { preBlurAmount: trained, blurAmount: Math.max(0, DILATION - trained) });
  }

  camera.updateProjectionMatrix = fit; // The controls call it, and three.js's own would centre the principal point.
  fit();
  await splats.initialized;
  await spark.update({ scene, camera });
  renderer.render(scene, camera);

  spark.onDirty = redraw;
  controls.addEventListener("change", redraw);
  controls.addEventListener("start", () => Object.assign(element("hint"), { hidden: true }));
  controls.listenToKeyEvents(window);
  element("reset").addEventListener("click", () => controls.reset());
  new ResizeObserver(() => (fit(), redraw())).observe(canvas);
  element("message").hidden = true;
  element("hint").hidden = element("reset").hidden = false;
  document.body.dataset.state = "shown";
}

async function main() {
  const canvas = document.querySelector("canvas");
  const context = canvas.getContext("webgl2", { antialias: false, alpha: false });
  if (!context) return fail("This scene needs WebGL 2, which this browser lacks or has turned off.");
  canvas.addEventListener("webglcontextlost", () => fail("The browser has stopped WebGL. Reload the page."));
  let libraries;
  try {
    const names = ["three", "@sparkjsdev/spark", "three/addons/controls/OrbitControls.js"];
    libraries = await Promise.all(names.map((name) => import(name)));
  } catch (error) {
    return fail("The viewer could not be loaded from cdn.jsdelivr.net. Check the connection, then reload.", error);
  }
  await show(canvas, context, libraries).catch((error) => fail(`The scene could not be shown: ${error}`, error));
}

main();
