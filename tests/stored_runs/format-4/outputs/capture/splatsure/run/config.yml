!!python/object:splat_core.host.trainer.SplatTrainerConfig
_target: !!python/name:splat_core.host.trainer.SplatTrainer ''
data: capture
experiment_name: capture
gradient_accumulation_steps: {}
load_checkpoint: null
load_config: null
load_dir: null
load_scheduler: true
load_step: null
log_gradients: false
logging: !!python/object:nerfstudio.configs.base_config.LoggingConfig
  local_writer: !!python/object:nerfstudio.configs.base_config.LocalWriterConfig
    _target: !!python/name:nerfstudio.utils.writer.LocalWriter ''
    enable: false
    max_log_size: 10
    stats_to_track: !!python/tuple
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Iter (time)
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test PSNR
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Vis Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - ETA (time)
  max_buffer_size: 20
  profiler: none
  relative_log_dir: !!python/object/apply:pathlib.PosixPath []
  steps_per_log: 10
machine: !!python/object:nerfstudio.configs.base_config.MachineConfig
  device_type: cpu
  dist_url: auto
  machine_rank: 0
  num_devices: 1
  num_machines: 1
  seed: 42
max_num_iterations: 60
method_name: splatsure
mixed_precision: false
optimizers:
  bilateral_grid:
    optimizer: !!python/object:splat_core.host.optimizers.FusedAdamConfig
      _target: &id001 !!python/name:torch.optim.adam.Adam ''
      eps: 1.0e-15
      fused: true
      lr: 0.002
      max_norm: null
      weight_decay: 0
    scheduler: !!python/object:splat_core.host.optimizers.DecayConfig
      lr_final: 0.0001
      warmup_fraction: 0.03
  camera_opt:
    optimizer: !!python/object:splat_core.host.optimizers.FusedAdamConfig
      _target: *id001
      eps: 1.0e-15
      fused: true
      lr: 0.0001
      max_norm: null
      weight_decay: 0
    scheduler: !!python/object:splat_core.host.optimizers.DecayConfig
      lr_final: 1.0e-05
      warmup_fraction: 0.03
  features_dc:
    optimizer: !!python/object:splat_core.host.optimizers.FusedAdamConfig
      _target: *id001
      eps: 1.0e-15
      fused: true
      lr: 0.0025
      max_norm: null
      weight_decay: 0
    scheduler: null
  features_rest:
    optimizer: !!python/object:splat_core.host.optimizers.FusedAdamConfig
      _target: *id001
      eps: 1.0e-15
      fused: true
      lr: 0.000125
      max_norm: null
      weight_decay: 0
    scheduler: null
  means:
    optimizer: !!python/object:splat_core.host.optimizers.FusedAdamConfig
      _target: *id001
      eps: 1.0e-15
      fused: true
      lr: 0.00016
      max_norm: null
      weight_decay: 0
    scheduler: !!python/object:splat_core.host.optimizers.DecayConfig
      lr_final: 1.6e-06
      warmup_fraction: 0.0
  opacities:
    optimizer: !!python/object:splat_core.host.optimizers.FusedAdamConfig
      _target: *id001
      eps: 1.0e-15
      fused: true
      lr: 0.05
      max_norm: null
      weight_decay: 0
    scheduler: null
  quats:
    optimizer: !!python/object:splat_core.host.optimizers.FusedAdamConfig
      _target: *id001
      eps: 1.0e-15
      fused: true
      lr: 0.001
      max_norm: null
      weight_decay: 0
    scheduler: null
  scales:
    optimizer: !!python/object:splat_core.host.optimizers.FusedAdamConfig
      _target: *id001
      eps: 1.0e-15
      fused: true
      lr: 0.005
      max_norm: null
      weight_decay: 0
    scheduler: null
output_dir: outputs
pipeline: !!python/object:splatsure_ns.config.SplatsurePipelineConfig
  _target: !!python/name:splatsure_ns.pipeline.SplatsurePipeline ''
  cuda_graph: true
  datamanager: !!python/object:splatsure_ns.config.SplatsureDataManagerConfig
    _target: !!python/name:splatsure_ns.datamanager.SplatsureDataManager ''
    cache_gigabytes: 4.0
    cache_images: gpu
    cache_images_type: uint8
    camera_res_scale_factor: 1.0
    data: null
    dataparser: !!python/object:nerfstudio.data.dataparsers.nerfstudio_dataparser.NerfstudioDataParserConfig
      _target: !!python/name:nerfstudio.data.dataparsers.nerfstudio_dataparser.Nerfstudio ''
      auto_scale_poses: true
      center_method: poses
      data: null
      depth_unit_scale_factor: 0.001
      downscale_factor: 4
      eval_interval: 8
      eval_mode: interval
      load_3D_points: true
      mask_color: null
      orientation_method: up
      scale_factor: 1.0
      scene_scale: 1.0
      train_split_fraction: 0.9
    eval_image_indices: !!python/tuple
    - 0
    eval_num_images_to_sample_from: -1
    eval_num_times_to_repeat_images: -1
    exif: auto
    fps_reset_every: 100
    images_on_gpu: false
    masks_on_gpu: false
    max_megapixels: 40.0
    max_target_side: 4096
    max_thread_workers: null
    max_views: 20000
    scale: 4
    tied_to: null
    train_cameras_sampling_seed: 42
    train_cameras_sampling_strategy: random
  fused_step: true
  model: !!python/object:splatsure_ns.config.SplatsureModelConfig
    _target: !!python/name:splatsure_ns.model.SplatsureModel ''
    background_color: random
    camera_optimizer: !!python/object:splatsure_ns.config.PoseConfig
      _target: !!python/name:nerfstudio.cameras.camera_optimizers.CameraOptimizer ''
      mode: SO3xR3
      optimizer: null
      rot_l2_penalty: 0.001
      scheduler: null
      trans_l2_penalty: 0.01
    collider_params:
      far_plane: 6.0
      near_plane: 2.0
    color_corrected_metrics: false
    cull_alpha_thresh: 0.1
    cull_scale_thresh: 0.5
    cull_screen_size: 0.15
    densify_grad_thresh: 0.0008
    densify_size_thresh: 0.01
    enable_collider: true
    eval_num_rays_per_chunk: 4096
    fit_blur: null
    fit_exposure: null
    grid_shape: !!python/tuple
    - 16
    - 16
    - 8
    loss_coefficients:
      rgb_loss_coarse: 1.0
      rgb_loss_fine: 1.0
    lpips_metric: false
    lr_fraction: null
    max_gauss_ratio: 10.0
    max_gaussians: 300
    n_split_samples: 2
    num_downscales: 0
    num_random: 50000
    output_depth_during_training: false
    photo_blur: null
    prompt: null
    random_init: false
    random_scale: 10.0
    rasterize_mode: classic
    ratio_softness: 0.05
    ratio_threshold: 1.1
    recipe: default
    refine_every: 100
    reset_alpha_every: 0
    resolution_schedule: 3000
    sh_degree: 1
    sh_degree_interval: 1000
    split_screen_size: 0.05
    sr_weight: 0.4
    sr_weighting: null
    ssim_lambda: 0.5
    start: null
    stop_screen_size_at: 4000
    stop_split_at: 15000
    surface_prior: null
    uniform_weight: 1.0
    use_absgrad: true
    use_bilateral_grid: false
    use_scale_regularization: false
    warmup_length: 500
    weight_floor: null
    weight_normalization: stretch
  upsampler: !!python/object:splatsure_ns.upsamplers.config.UpsamplerConfig
    cache_dir: null
    cache_gigabytes: 5.0
    cfw_weight: 0.5
    color_fix: wavelet
    half_precision: true
    kept_weight: 0.95
    latent_tile: null
    name: builtin
    seed: 0
    selective: true
    stablesr_dir: null
    steps: null
    tile_context: null
    tile_size: null
project_name: nerfstudio-project
prompt: null
relative_model_dir: !!python/object/apply:pathlib.PosixPath
- nerfstudio_models
save_only_latest_checkpoint: true
saved_in: !!python/object/apply:pathlib.PosixPath
- outputs
- capture
- splatsure
- run
start_paused: false
steps_per_eval_all_images: 0
steps_per_eval_batch: 0
steps_per_eval_image: 500
steps_per_save: null
timestamp: run
use_grad_scaler: false
viewer: !!python/object:nerfstudio.configs.base_config.ViewerConfig
  camera_frustum_scale: 0.1
  default_composite_depth: true
  image_format: jpeg
  jpeg_quality: 75
  make_share_url: false
  max_num_display_images: 512
  num_rays_per_chunk: 32768
  quit_on_train_completion: true
  relative_log_filename: viewer_log_filename.txt
  websocket_host: 127.0.0.1
  websocket_port: null
  websocket_port_default: 7007
vis: tensorboard
