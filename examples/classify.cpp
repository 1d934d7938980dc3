// usage: classify examples/conv3d_batchnorm.onnx examples/clip.npy
#include <onnxrun/onnxrun.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: classify MODEL.onnx CLIP.npy\n";
    return 2;
  }
  try {
    const onnxrun::Session session(argv[1]);
    const onnxrun::Outputs outputs = session.run({{"clip", onnxrun::load_npy(argv[2])}});
    for (const float score : outputs["scores"].values<float>()) std::cout << score << '\n';
  } catch (const onnxrun::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
