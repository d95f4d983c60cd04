"""The DeepStream-Yolo parsers that nvinfer loads, and the script that builds one on the target."""

from dataclasses import dataclass

SCRIPT_NAME = "deepstream_parser.sh"
_SCRIPT = """\
# Builds the parser that nvinfer.txt names, at the commit whose format deepstream.onnx has.
set -e
cd "$(dirname "$0")"
[ -d {repository} ] || git clone https://github.com/marcoslucianops/{repository}
git -C {repository} checkout {commit}
# DeepStream 9 tilts each box by a field that the parser leaves unset. This sets all to zero.
sed -i -E 's/^( *NvDsInfer[A-Za-z]+Info [a-z]+);/\\1{{}};/' {folder}/nvdsparse*.cpp
export CUDA_VER="${{CUDA_VER:-$(readlink -f /usr/local/cuda | sed 's/.*cuda-//')}}"
make -C {folder}
"""


@dataclass(frozen=True)
class Parser:
    repository: str
    commit: str
    library: str  # the name of its folder, and of what that builds
    function: str

    @property
    def _folder(self) -> str:
        return f"{self.repository}/{self.library}"

    @property
    def library_path(self) -> str:
        return f"{self._folder}/lib{self.library}.so"

    def script(self) -> str:
        return _SCRIPT.format(repository=self.repository, commit=self.commit, folder=self._folder)


BOXES = Parser(
    "DeepStream-Yolo",
    "2ccf52987ce1a18fc18ca5b3ba559a599259ade2",
    "nvdsinfer_custom_impl_Yolo",
    "NvDsInferParseYolo",
)
MASKS = Parser(
    "DeepStream-Yolo-Seg",
    "d770e58206b11b67db922236b843ee0ce900d5ea",
    "nvdsinfer_custom_impl_Yolo_seg",
    "NvDsInferParseYoloSeg",
)
KEYPOINTS = Parser(
    "DeepStream-Yolo-Pose",
    "2fa5bd8d6f5f1b388c698c56d1887b8302d56597",
    "nvdsinfer_custom_impl_Yolo_pose",
    "NvDsInferParseYoloPose",
)
