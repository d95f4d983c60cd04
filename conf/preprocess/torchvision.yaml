# torchvision's default: as imagenet, by Pillow's bilinear.
defaults: [imagenet, _self_]
interpolation: pillow_bilinear
