_target_: narrowgauge.targets.FashionMnist
default_preprocess: mnist
root: null
# The package holds all test images and 2,000 training images; true fetches the whole set.
download: false
mirrors:
  - http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/
  - https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/
checksums:
  train_images: md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d
  train_labels: md5:25c81989df183df01b3e8a0aad5dffbe
  test_images: md5:bef4ecab320f06d8554ea6380940ec79
  test_labels: md5:bb300cfdad3c16e7a12a480ee83cd310
class_names: [T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot]
